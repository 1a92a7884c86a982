"use strict";
// The map of ranks and the panel for one rank. Text from the job only ever becomes text nodes.
const MAX_CELLS = 1024; // more ranks than this get an overview of the nodes
const MAX_TILES = 2048;
const ROW_LENGTH = 256;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const groups = data.groups.map(([ranks, state, waitingFor, colour]) => ({ ranks, state, waitingFor, colour }));
const captured = new Map(data.ranks.map((row) => [row[0], row]));
const groupOf = new Map(data.ranks.map((row) => [row[0], row[3]]));
let tiles = [];
let shownTile = -1;
let opener = null;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function* unfold(folded) {
  for (const run of folded.split(",").filter(Boolean)) {
    const [first, last = first] = run.split("-").map(Number);
    for (let rank = first; rank <= last; rank++) yield rank;
  }
}

function chunks(items, size) {
  const count = Math.ceil(items.length / size);
  return Array.from({ length: count }, (_, at) => items.slice(at * size, (at + 1) * size));
}

function rowsByNode() {
  const nodes = new Map();
  const place = (host, rank) => (nodes.get(host) ?? nodes.set(host, []).get(host)).push(rank);
  for (const [rank, host] of data.ranks) place(data.shared[host], rank);
  groups.forEach((group, at) => {
    for (const rank of unfold(group.ranks)) {
      if (captured.has(rank)) break;
      groupOf.set(rank, at);
      place("not found", rank);
    }
  });
  return [...nodes].flatMap(([host, all]) => chunks(all, ROW_LENGTH).map((ranks) => ({ host, ranks })));
}

const colourOf = (rank) => groups[groupOf.get(rank)].colour;

function tileButton(rows, at) {
  const colours = new Set(rows.flatMap((row) => row.ranks.map(colourOf)));
  const hosts = rows.length > 1 ? `${rows[0].host} to ${rows.at(-1).host}` : rows[0].host;
  const blamed = colours.has("culprit");
  const title = blamed ? `${hosts}, with a culprit` : hosts;
  const button = make("button", { title, tabIndex: -1, onclick: () => showTile(at) });
  button.className = blamed ? "culprit" : [...colours][0];
  if (!blamed && colours.size > 1) {
    // Equal stripes, so that one odd rank among hundreds still shows.
    const share = 100 / colours.size;
    const stripes = [...colours].sort().map((name, n) => `var(--${name}) ${n * share}% ${(n + 1) * share}%`);
    button.style.background = `linear-gradient(${stripes})`;
  }
  return button;
}

function rankButton(rank) {
  const group = groups[groupOf.get(rank)];
  const title = `rank ${rank}${group.colour === "culprit" ? ", culprit" : ""}: ${group.state}`;
  const properties = { id: `rank-${rank}`, className: group.colour, title, ariaLabel: title, tabIndex: -1 };
  return make("button", { ...properties, onclick: () => showRank(rank) }, rank);
}

// Each map is one stop for the Tab key.
function choose(container, button, current) {
  for (const other of container.querySelectorAll("[tabindex='0']")) other.tabIndex = -1;
  button.tabIndex = 0;
  if (!current) return;
  container.querySelector("[aria-current]")?.removeAttribute("aria-current");
  button.setAttribute("aria-current", "true");
}

function showTile(at) {
  if (at === shownTile) return;
  shownTile = at;
  const node = ({ host, ranks }) =>
    make("div", { className: "node" }, make("code", {}, host), make("div", { className: "cells" }, ...ranks.map(rankButton)));
  const map = byId("map");
  map.replaceChildren(...tiles[at].map(node));
  choose(map, map.querySelector(".culprit") ?? map.querySelector("button"), false);
  if (tiles.length > 1) choose(byId("overview"), byId("overview").children[at], true);
}

function moveByKey(event) {
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  const at = buttons.indexOf(event.target);
  const from = event.target.getBoundingClientRect();
  const nearest = (direction) => {
    let best, least = Infinity;
    for (const button of buttons) {
      const { top, left } = button.getBoundingClientRect();
      const down = (top - from.top) * direction;
      const distance = down * 10000 + Math.abs(left - from.left);
      if (down > 1 && distance < least) [best, least] = [button, distance];
    }
    return best;
  };
  const find = {
    ArrowLeft: () => buttons[at - 1],
    ArrowRight: () => buttons[at + 1],
    ArrowUp: () => nearest(-1),
    ArrowDown: () => nearest(1),
    Home: () => buttons[0],
    End: () => buttons.at(-1),
  }[event.key];
  if (!find) return;
  event.preventDefault();
  const next = find() ?? event.target;
  choose(event.currentTarget, next, false);
  next.focus();
}

function partial(shown, count, what) {
  const text = `${shown} of ${count} ${what} shown. The bundle's nodes.jsonl has all that were captured.`;
  return shown < count ? make("p", { className: "dim" }, text) : "";
}

function evidence([rank, , pid, , , , threadList, fileList, log]) {
  const [threads, threadCount] = data.shared[threadList];
  const [files, fileCount] = data.shared[fileList];
  const thread = ([offset, about, ...stacks], at) =>
    make("details", { open: at === 0 }, make("summary", {}, make("code", {}, `${pid + offset} ${about}`)),
      ...stacks.map((stack) => make("pre", {}, data.shared[stack])));
  const file = ([fd, kind, target, awaited]) =>
    make("tr", {}, ...[fd, kind, awaited ? make("b", {}, `${target} (waits on this)`) : target].map((cell) => make("td", {}, cell)));
  const [path, end] = data.logs[log] ?? [];
  const own = data.lines[rank];
  const source = end?.length ? `No line is labelled with this rank. The end of ${path}:` : "No output was found.";
  return [
    make("h3", {}, "Threads"), ...threads.map(thread), partial(threads.length, threadCount, "threads"),
    make("h3", {}, "File descriptors"), make("table", {}, ...files.map(file)), partial(files.length, fileCount, "fds"),
    make("h3", {}, "Log"), own ? "" : make("p", { className: "dim" }, source), make("pre", {}, (own ?? end ?? []).join("\n")),
  ];
}

function showRank(rank) {
  const panel = byId("rank");
  const from = document.activeElement;
  showTile(tiles.findIndex((rows) => rows.some((row) => row.ranks.includes(rank))));
  choose(byId("map"), byId(`rank-${rank}`), true);
  opener = from.isConnected && from !== document.body && !panel.contains(from) ? from : byId(`rank-${rank}`);
  const group = groups[groupOf.get(rank)];
  const row = captured.get(rank);
  const facts = [["State", group.state], ["Its group waits for", group.waitingFor]];
  if (row) {
    const [host, call, waitsFor] = [row[1], row[4], row[5]].map((index) => data.shared[index]);
    facts.push(["Waits for ranks", waitsFor], ["Call", call], ["Process", `${row[2]} on ${host}`]);
  }
  const terms = facts.filter(([, text]) => text).flatMap(([term, text]) => [make("dt", {}, term), make("dd", {}, make("pre", {}, text))]);
  panel.replaceChildren(
    make("button", { onclick: closeRank }, "Close (Esc)"),
    make("h2", {}, `Rank ${rank} `, group.colour === "culprit" ? make("span", { className: "blame" }, "culprit") : ""),
    make("dl", {}, ...terms),
    ...(row ? evidence(row) : [make("p", {}, "No process of this rank was found.")]),
  );
  panel.hidden = false;
  panel.scrollTop = 0;
  panel.focus({ preventScroll: true });
}

function closeRank() {
  if (byId("rank").hidden) return;
  byId("rank").hidden = true;
  opener?.focus();
}

function start() {
  const rows = rowsByNode();
  tiles = groupOf.size <= MAX_CELLS ? [rows] : chunks(rows, Math.ceil(rows.length / MAX_TILES));
  if (tiles.length > 1) {
    const unit = tiles[0].length > 1 ? `${tiles[0].length} nodes` : "a node";
    byId("overview").before(make("p", { className: "dim" }, `Each square is ${unit}. Choose one to see its ranks below.`));
    byId("overview").append(...tiles.map(tileButton));
  }
  showTile(Math.max(0, [...byId("overview").children].findIndex((tile) => tile.className === "culprit")));
  byId("overview").onkeydown = byId("map").onkeydown = moveByKey;
  for (const element of document.querySelectorAll("[data-group]")) {
    const open = () => showRank(parseInt(groups[element.dataset.group].ranks));
    element.onclick = open;
    element.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      open();
    };
  }
  byId("find").onkeydown = (event) => {
    if (event.key !== "Enter") return;
    const rank = event.target.valueAsNumber;
    byId("found").textContent = groupOf.has(rank) ? "" : "The job has no such rank.";
    if (groupOf.has(rank)) showRank(rank);
  };
  document.onkeydown = (event) => void (event.key === "Escape" && closeRank());
}

if (byId("map")) start();
