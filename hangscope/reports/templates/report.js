"use strict";
// The map of ranks and the panel for one rank. Text from the job only ever becomes text nodes.
const MAX_CELLS = 1024; // more ranks than this get an overview of the nodes
const MAX_TILES = 2048;
const ROW_LENGTH = 256;
const MAX_SEARCH_STEPS = 5e6; // for a path of waits
const MAX_LISTED_IN_PATH = 6; // ranks in a row that are in the same state

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
data.ranks = data.ranksByNode.flat().sort((a, b) => a[0] - b[0]);
const groups = data.groups.map(([ranks, state, waitingFor, colour, victim]) => ({ ranks, state, waitingFor, colour, victim }));
const captured = new Map(data.ranks.map((row) => [row[0], row]));
const groupOf = new Map(data.ranks.map((row) => [row[0], row[3]]));
const showsWaiting = Object.keys(data.waitPercents).length > 0;
const slowRanks = new Set(unfold(data.slowRanks));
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

const PAGE_ADDRESS = location.href.split("#")[0];
const addressOf = (rank) => `#rank=${rank}`;

function rankInAddress() {
  const rank = Number(location.hash.match(/^#rank=(\d+)$/)?.[1]);
  return groupOf.has(rank) ? rank : null;
}

function rankLink(digits) {
  const rank = Number(digits);
  if (!groupOf.has(rank)) return digits;
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openRank(rank);
  };
  return make("a", { href: addressOf(rank), onclick }, digits);
}

// Splitting by a pattern with one group puts what it matched at the odd places.
const atMatches = (text, pattern, change) => text.split(pattern).flatMap((part, at) => (at % 2 ? change(part) : part));
const linkedSet = (folded) => atMatches(folded, /(?<![(\d])(\d+)(?![\d ])/, rankLink);
const linked = (text) => atMatches(text, /(?<=\b(?:ranks?|peer|root) )(\d+(?:[-,]\d+)*)/, linkedSet);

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

const partOf = (group) => (group.colour === "culprit" ? "culprit" : group.victim ? "victim" : "");

// A gauge is filled to the least share of waiting among its ranks, so that one slow rank shows.
function asGauge(button, name, ranks) {
  const percents = ranks.map((rank) => data.waitPercents[rank]).filter((percent) => percent !== undefined);
  const least = percents.reduce((a, b) => Math.min(a, b), 100);
  const isSlow = ranks.some((rank) => slowRanks.has(rank));
  const waited = percents.length ? `waited ${ranks.length > 1 ? "at least " : ""}${least}% of the time` : "not measured";
  button.title = button.ariaLabel = `${name}${isSlow ? ", slow" : ""}: ${waited}`;
  button.className = `gauge${isSlow ? " slow" : ""}${percents.length ? "" : " unmeasured"}`;
  button.style.setProperty("--share", `${percents.length ? least : 0}%`);
  return button;
}

function tileButton(rows, at) {
  const colours = new Set(rows.flatMap((row) => row.ranks.map(colourOf)));
  const hosts = rows.length > 1 ? `${rows[0].host} to ${rows.at(-1).host}` : rows[0].host;
  const blamed = colours.has("culprit");
  const title = blamed ? `${hosts}, with a culprit` : hosts;
  const button = make("button", { title, tabIndex: -1, onclick: () => showTile(at) });
  if (showsWaiting) return asGauge(button, hosts, rows.flatMap((row) => row.ranks));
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
  const title = `rank ${rank}${partOf(group) && ", "}${partOf(group)}: ${group.state}`;
  const className = group.victim ? `${group.colour} victim` : group.colour;
  const properties = { id: `rank-${rank}`, className, title, ariaLabel: title, tabIndex: -1 };
  const button = make("button", { ...properties, onclick: () => openRank(rank) }, rank);
  return showsWaiting ? asGauge(button, `rank ${rank}`, [rank]) : button;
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
  choose(map, map.querySelector(".culprit, .slow") ?? map.querySelector("button"), false);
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
  const text = `${shown} of ${count} ${what} shown. The bundle has all that were captured.`;
  return shown < count ? make("p", { className: "dim" }, text) : "";
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that is served without TLS has only the older way.
    document.addEventListener("copy", (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    }, { once: true });
    return document.execCommand("copy");
  }
}

function threadDetails(rank, pid, [offsets, about, python, native], isOpen) {
  const title = `${offsets.map((offset) => pid + offset).filter((tid) => tid > 0).join(", ")} ${about}`;
  const stacks = [["Python frames, innermost first", data.shared[python]], ["Native frames, innermost first", data.shared[native]]]
    .filter(([, frames]) => frames);
  const text = [`Rank ${rank}, thread ${title}`, ...stacks.map(([label, frames]) => `${label}:\n${frames.replace(/^/gm, "  ")}`)];
  const button = make("button", { ariaLive: "polite" }, "Copy stack");
  button.onclick = async () => (button.textContent = (await copy(`${text.join("\n")}\n`)) ? "Copied" : "The browser refused to copy");
  button.onblur = () => (button.textContent = "Copy stack");
  return make("details", { open: isOpen }, make("summary", {}, make("code", {}, title)), stacks.length ? button : "",
    ...stacks.flatMap(([label, frames]) => [make("h4", {}, label), make("pre", {}, frames)]));
}

function variablesOf(frames) {
  if (frames === null) return data.hasVariables ? [make("p", { className: "dim" }, "The page has no room for this rank's variables. The bundle has them, and the first rank of each group shows its own.")] : [];
  const frame = ([label, values], at) =>
    make("details", { open: at === 0 }, make("summary", {}, make("code", {}, label)), make("pre", {}, values));
  return frames.length ? [make("h3", {}, "Variables"), ...frames.map(frame)] : [];
}

function evidence(rank, pid, [threadList, fileList, log, , variables]) {
  const [threads, threadCount] = data.shared[threadList];
  const [files, fileCount] = data.shared[fileList];
  const shownThreads = threads.reduce((sum, [offsets]) => sum + offsets.length, 0);
  const file = ([fd, kind, target, awaited]) =>
    make("tr", {}, ...[fd, kind, awaited ? make("b", {}, `${target} (waits on this)`) : target].map((cell) => make("td", {}, cell)));
  const [path, end] = data.logs[log] ?? [];
  const own = data.lines[rank];
  const source = end?.length ? `No line is labelled with this rank. The end of ${path}:` : "No output was found.";
  return [
    ...variablesOf(data.shared[variables]),
    make("h3", {}, "Threads"), ...threads.map((thread, at) => threadDetails(rank, pid, thread, at === 0)),
    partial(shownThreads, threadCount, "threads"),
    make("h3", {}, "File descriptors"), make("table", {}, ...files.map(file)), partial(files.length, fileCount, "fds"),
    make("h3", {}, "Log"), own ? "" : make("p", { className: "dim" }, source), make("pre", {}, (own ?? end ?? []).join("\n")),
  ];
}

function waitsFor(rank) {
  const awaited = captured.get(rank)?.[5] ?? "";
  return typeof awaited === "string" ? awaited : data.shared[awaited];
}

// The shortest chain of waits from a rank to a culprit, with both ends. Empty if there is none.
function pathToCulprit(start) {
  const reachedFrom = new Map([[start, null]]);
  const followed = new Set();
  let steps = 0;
  for (const rank of reachedFrom.keys()) {
    if (colourOf(rank) === "culprit") {
      const path = [];
      for (let at = rank; at !== null; at = reachedFrom.get(at)) path.push(at);
      return path.reverse();
    }
    const awaited = waitsFor(rank);
    if (followed.has(awaited)) continue;
    followed.add(awaited);
    for (const next of unfold(awaited)) {
      if (++steps > MAX_SEARCH_STEPS) return [];
      if (groupOf.has(next) && !reachedFrom.has(next)) reachedFrom.set(next, rank);
    }
  }
  return [];
}

// One item for each stretch of the path whose ranks are in the same state.
function pathList(path) {
  const stateOf = (rank) => groups[groupOf.get(rank)].state;
  const stretches = [];
  for (const rank of path) {
    const last = stretches.at(-1);
    if (last && stateOf(last[0]) === stateOf(rank) && rank !== path.at(-1)) last.push(rank);
    else stretches.push([rank]);
  }
  const item = (ranks) => {
    const isLong = ranks.length > MAX_LISTED_IN_PATH;
    const shown = isLong ? [...ranks.slice(0, 3), `${ranks.length - 4} more`, ranks.at(-1)] : ranks;
    const links = shown.flatMap((rank) => [" \u2192 ", rankLink(`${rank}`)]).slice(1);
    const part = ranks[0] === path.at(-1) ? make("b", { className: "blame" }, " culprit") : "";
    return make("li", {}, ranks.length > 1 ? "ranks " : "rank ", ...links, `: ${stateOf(ranks[0])}`, part);
  };
  return make("ol", { id: "path" }, ...stretches.map(item));
}

function markInMap(path) {
  const onPath = new Set(path.slice(1).map((rank) => `rank-${rank}`));
  for (const cell of byId("map").querySelectorAll("button")) cell.classList.toggle("on-path", onPath.has(cell.id));
}

function markInGraph(group) {
  for (const box of document.querySelectorAll(".box")) box.ariaCurrent = box.dataset.group === `${group}` ? "true" : null;
}

function showRank(rank) {
  const panel = byId("rank");
  const from = document.activeElement;
  showTile(tiles.findIndex((rows) => rows.some((row) => row.ranks.includes(rank))));
  choose(byId("map"), byId(`rank-${rank}`), true);
  markInGraph(groupOf.get(rank));
  const path = pathToCulprit(rank);
  markInMap(path);
  if (from !== document.body && !panel.contains(from)) opener = from;
  if (!opener?.isConnected) opener = byId(`rank-${rank}`);
  const group = groups[groupOf.get(rank)];
  const row = captured.get(rank);
  const facts = [["State", [group.state]], ["Its group waits for", linked(group.waitingFor)]];
  if (rank in data.waitPercents) facts.push(["Waited for other ranks", [`${data.waitPercents[rank]}% of the window`]]);
  if (row) {
    const [host, line] = [data.shared[row[1]], data.shared[data.shared[row[6]][3]]];
    const call = data.shared[row[4]].replace(/(?<=peer )own rank \+ (-?\d+)/g, (_, distance) => rank + Number(distance));
    facts.push(["Waits for ranks", linkedSet(waitsFor(rank))], ["Call", linked(call)], ["Source", [line]], ["Process", [`${row[2]} on ${host}`]]);
  }
  const terms = facts.filter(([, parts]) => parts.some(Boolean))
    .flatMap(([term, parts]) => [make("dt", {}, term), make("dd", {}, make("pre", {}, ...parts))]);
  if (path.length > 1) terms.splice(2, 0, make("dt", {}, "Path of waits to the culprit"), make("dd", {}, pathList(path)));
  const part = make("span", { className: group.victim ? "dim" : "blame" }, partOf(group));
  panel.replaceChildren(
    make("header", {}, make("h2", {}, `Rank ${rank} `, part), make("button", { onclick: closeRank }, "Close (Esc)")),
    make("dl", {}, ...terms),
    ...(row ? evidence(rank, row[2], data.shared[row[6]]) : [make("p", {}, "No process of this rank was found.")]),
  );
  panel.hidden = false;
  panel.scrollTop = 0;
  panel.focus({ preventScroll: true });
}

function hideRank() {
  if (byId("rank").hidden) return;
  byId("rank").hidden = true;
  byId("map").querySelector("[aria-current]")?.removeAttribute("aria-current");
  markInGraph(null);
  markInMap([]);
  // After Back, the browser moves the focus itself, so ours has to come later.
  const target = opener;
  opener = null;
  setTimeout(() => byId("rank").hidden && target?.focus({ preventScroll: true }));
}

function followAddress() {
  const rank = rankInAddress();
  if (rank === null) hideRank();
  else showRank(rank);
}

// From one rank to the next is no step in the history, so Back always closes the panel.
function openRank(rank) {
  history[rankInAddress() === null ? "pushState" : "replaceState"]({ rank }, "", addressOf(rank));
  followAddress();
}

function closeRank() {
  if (rankInAddress() !== null) history.pushState(null, "", PAGE_ADDRESS);
  hideRank();
}

function start() {
  const rows = rowsByNode();
  tiles = groupOf.size <= MAX_CELLS ? [rows] : chunks(rows, Math.ceil(rows.length / MAX_TILES));
  if (tiles.length > 1) {
    const unit = tiles[0].length > 1 ? `${tiles[0].length} nodes` : "a node";
    byId("overview").before(make("p", { className: "dim" }, `Each square is ${unit}. Choose one to see its ranks below.`));
    byId("overview").append(...tiles.map(tileButton));
  }
  showTile(Math.max(0, [...byId("overview").children].findIndex((tile) => tile.matches(".culprit, .slow"))));
  byId("overview").onkeydown = byId("map").onkeydown = moveByKey;
  for (const element of document.querySelectorAll("[data-group]")) {
    const open = () => openRank(parseInt(groups[element.dataset.group].ranks));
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
    if (groupOf.has(rank)) openRank(rank);
  };
  document.onkeydown = (event) => void (event.key === "Escape" && closeRank());
  for (const cell of document.querySelectorAll(".names-ranks")) {
    if (cell.textContent) cell.replaceChildren(...linked(cell.textContent));
  }
  window.onpopstate = followAddress;
  const asked = rankInAddress();
  if (asked !== null && !history.state) {
    history.replaceState(null, "", PAGE_ADDRESS); // so that Back has a page without the panel to go to
    openRank(asked);
  }
  followAddress();
}

if (byId("map")) start();
