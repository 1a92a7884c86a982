"""The page, in real Chromium. The captures are simulated unless they are the kept real one."""

import re
import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from hangscope import diagnose, load_bundle
from hangscope.model.capture import (
    Call,
    Capture,
    Communicator,
    Excerpt,
    Gap,
    Job,
    Log,
    Operation,
    Scope,
    Variables,
)
from hangscope.reports.html import html_report
from support.samples import REAL_BUNDLE, with_text_everywhere
from support.simulation import job_in_calls, simulated_job
from support.tools import require_tools

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    require_tools("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Any error, policy violation or request for another file fails the test."""
    complaints, pages = [], []

    def open_page(capture, diagnosis=None, **options):
        path = tmp_path / "report.html"
        path.write_text(html_report(capture, diagnosis or diagnose(capture)))
        page = browser.new_page(**options)
        pages.append(page)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(what))
        page.on("request", lambda asked: asked.url == path.as_uri() or complaints.append(asked))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not complaints


def test_a_real_hang_opens_on_the_answer(show):
    page = show(load_bundle(REAL_BUNDLE))
    expect(page.locator("h1")).to_contain_text("Rank 0 is stuck in MPI_Gather")
    expect(page.locator("#answer dl").first).to_be_in_viewport()
    expect(page.locator("#graph .box.culprit")).to_contain_text("rank 0 (culprit)")
    expect(page.locator("#stacks")).to_contain_text(re.compile(r"ranks 1-3.*solver.py:97", re.S))
    page.click("#rank-0")
    expect(page.locator("#rank")).to_contain_text(re.compile("MPI_Gather.*solver.py.*pipe:", re.S))


def test_the_answer_needs_no_script(show):
    page = show(simulated_job(), java_script_enabled=False)
    assert "Rank 0 is stuck" in page.inner_text("h1")
    assert "PMPI_Finalize" in page.inner_text("#stacks")


def test_a_rank_shows_its_threads_syscall_fds_and_lines(show):
    page = show(simulated_job("dead-mount", log="1: reading shot 9\n2: not mine\n"))
    expect(page.locator("#map .node")).to_have_text(["node101", "node223"])
    page.click("#graph .box.culprit")
    panel = page.locator("#rank")
    for text in ("Rank 1", "state D", "syscall read(fd 5)", "h5 (waits on this)", "reading shot 9"):
        expect(panel).to_contain_text(text)
    expect(panel).not_to_contain_text("not mine")


def test_inferred_waits_look_different(show):
    capture = simulated_job()
    diagnosis = diagnose(capture)
    edge = type(diagnosis.edges[0])
    diagnosis.edges = [edge(0, 1, False, False), edge(1, 0, True, False)]
    observed, inferred = show(capture, diagnosis).locator(".arrow").all()
    expect(observed).to_have_css("stroke-dasharray", "none")
    expect(inferred).not_to_have_css("stroke-dasharray", "none")


def test_differences_gaps_and_absent_ranks(show):
    capture = simulated_job(ranks=6, hosts=("node1", "node2", "node3"))
    capture.nodes.pop()
    capture.nodes[1].machine.kernel = "6.1.0"
    capture.gaps = [Gap("node3", "no answer", "Ask the staff.")]
    page = show(capture)
    expect(page.locator("#differences")).to_contain_text("6.1.0 on ranks 2-3")
    expect(page.locator("#gaps")).to_contain_text("node3: no answer. Ask the staff.")
    page.click("#rank-5")
    expect(page.locator("#rank")).to_contain_text("No process of this rank was found")


def test_a_log_alone(show):
    page = show(Capture(Job("a.out"), logs=[Log("a.out", 19, "Segmentation fault\n")]))
    expect(page.locator("#logs pre")).to_be_visible()
    expect(page.locator(".verdict")).to_have_text("failed")


def test_by_keyboard_alone(show):
    page = show(simulated_job())
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.locator("#map :focus").count():
            break
    expect(page.locator("#rank-0")).to_be_focused()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#rank h2")).to_contain_text("Rank 2")
    expect(page.locator("#rank")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#rank")).to_be_hidden()
    expect(page.locator("#rank-2")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#stacks summary").first).to_be_focused()


def luminance(colour):
    parts = (int(part) / 255 for part in re.findall(r"\d+", colour)[:3])
    linear = (v / 12.92 if v <= 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in parts)
    return sum(v * weight for v, weight in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_legible_in_light_and_dark_and_on_a_phone(show, scheme):
    page = show(simulated_job(), color_scheme=scheme, viewport={"width": 400, "height": 800})
    read = """(cell, name) => { cell.className = name;
        return [getComputedStyle(cell).color, getComputedStyle(cell).backgroundColor] }"""
    pairs = [page.locator("body").evaluate(read, "")]
    assert (luminance(pairs[0][1]) < 0.1) == (scheme == "dark")
    names = ("culprit", *(f"c{n}" for n in range(8)))
    pairs += [page.locator("#rank-0").evaluate(read, name) for name in names]
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair
    assert page.locator("html").evaluate("e => e.scrollWidth") <= 400


def test_a_hundred_thousand_ranks(show):
    page = show(simulated_job(ranks=100_000, hosts=[f"nid{n}" for n in range(1000)]))
    assert page.locator("*").count() < 2000
    expect(page.locator("#overview button")).to_have_count(1000)
    expect(page.locator("#overview .culprit")).to_have_attribute("title", "nid0, with a culprit")
    page.locator("#overview button").nth(7).click()
    expect(page.locator("#map code")).to_have_text("nid7")
    page.fill("#find", "99999")
    page.keyboard.press("Enter")
    expect(page.locator("#rank")).to_contain_text(re.compile("on nid999.*PMPI_Finalize", re.S))


def test_a_rank_has_an_address_and_back_closes_its_panel(show):
    page = show(simulated_job("ring"))
    panel, title = page.locator("#rank"), page.locator("#rank h2")
    page.click("#rank-1")
    panel.get_by_role("link", name="2").first.click()  # its peer
    expect(title).to_contain_text("Rank 2")
    address = page.url
    page.go_back()
    expect(panel).to_be_hidden()
    page.goto("about:blank")
    page.goto(address)
    expect(title).to_contain_text("Rank 2")
    page.reload()
    expect(title).to_contain_text("Rank 2")
    page.go_back()
    expect(panel).to_be_hidden()
    expect(page.locator("h1")).to_be_visible()


LINES_OF = (
    "e => { const r = new Range(); r.selectNodeContents(e); return r.getClientRects().length }"
)


@pytest.mark.parametrize("width", [390, 1000, 1400])
def test_nothing_moves_or_breaks_when_the_panel_opens(show, width):
    page = show(simulated_job("ring", ranks=64), viewport={"width": width, "height": 400})
    cell = page.locator("#rank-40")
    cell.scroll_into_view_if_needed()
    before = cell.bounding_box()
    cell.click()
    assert cell.bounding_box() == before
    assert page.locator("#groups code", has_text="MPI_Recv").evaluate(LINES_OF) == 1
    assert page.locator("html").evaluate("e => e.scrollWidth") <= width
    assert page.locator("#rank").evaluate("e => { e.scrollTop = 9999; return e.scrollTop }")
    close = page.get_by_role("button", name="Close")
    expect(close).to_be_in_viewport()
    close.click()
    assert cell.bounding_box() == before


def test_a_stack_is_copied_with_its_labels(show):
    page = show(load_bundle(REAL_BUNDLE), permissions=["clipboard-read", "clipboard-write"])
    page.click("#rank-0")
    page.get_by_role("button", name="Copy stack").first.click()
    expect(page.locator("#rank")).to_contain_text("Copied")
    order = (
        r"Python frames, innermost first:\n.*solver.py.*Native frames, innermost first:\n.*Gather"
    )
    assert re.search(order, page.evaluate("navigator.clipboard.readText()"), re.S)


def test_the_graph_shows_victims_tags_and_the_open_rank(show):
    expect(show(simulated_job("ring")).locator("#graph .tag").first).to_have_text("tag 7")
    page = show(simulated_job())
    fills = [
        page.locator(f".box.{part} rect").evaluate("e => getComputedStyle(e).fill")
        for part in ("culprit", "victim")
    ]
    assert fills[0] != fills[1]
    page.click("#rank-3")
    expect(page.locator(".box[aria-current]")).to_contain_text("ranks 1-3")


def test_an_unnamed_communicator_and_a_note_on_every_node(show):
    capture = simulated_job(ranks=512, hosts=[f"node{n}" for n in range(1, 257)])
    for node in capture.nodes:
        node.communicators = [Communicator("0-511", 5)]
        for process in node.processes:
            process.affinity = "0"
    answer = show(capture).locator("#answer")
    expect(answer).to_contain_text("communicator 5 of ranks 0-511")
    expect(answer.locator("summary")).to_contain_text("node[1-256]")


def with_source(capture):
    for node in capture.nodes:
        frame = node.stacks[0][-1]
        node.scopes = [Scope(frame, ("error",))]
        node.excerpts = [Excerpt(frame.file, frame.line, ((frame.line, "gather(error);"),), ())]
    capture.nodes[0].processes[0].threads[0].variables = (Variables(0, ("nan",)),)
    return capture


def test_source_and_variables_stay_text(show):
    page = show(with_text_everywhere(with_source(simulated_job()), "<img src=x>"))
    expect(page.locator("#source .blamed")).to_contain_text("gather(error);<img src=x>")
    page.click("#source .blamed a")
    expect(page.locator("#rank")).to_contain_text("error<img src=x> = nan<img src=x>")
    assert page.locator("img").count() == 0


def test_markup_stays_text(show):
    markup = "</script></pre></title><!--<img src=x onerror=alert(1)>\"'{{7*7}}\x1b[31m&lt;"
    page = show(with_text_everywhere(simulated_job("dead-mount", log="1: hi"), markup))
    page.click("#rank-1")
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2
    for part in ("#rank", "#stacks", "h1"):
        expect(page.locator(part)).to_contain_text("<img src=x onerror=alert(1)>\"'{{7*7}}&lt;")


@pytest.mark.parametrize("size", [8, 2048])
def test_the_map_of_a_slow_job_shows_each_share_of_waiting(show, size):
    capture = job_in_calls([None] * size, hosts=[f"node{n}" for n in range(4)])
    diagnosis, slow = diagnose(capture), size - 2
    diagnosis.verdict = "progressing"
    note = replace(diagnose(simulated_job()).findings[0], signature="slow-rank", note=True)
    diagnosis.findings = [replace(note, culprits=str(slow))]
    for rank in diagnosis.ranks[:-1]:
        rank.wait_share = 0.04 if rank.rank == slow else 0.6
    page = show(capture, diagnosis)
    cells = [page.locator(f"#rank-{rank}") for rank in (slow - 1, slow, slow + 1)]
    expect(cells[0]).to_have_css("background-image", re.compile("60%"))
    expect(cells[1]).to_have_attribute("title", f"rank {slow}, slow: waited 4% of the time")
    expect(cells[2]).to_have_attribute("title", f"rank {slow + 1}: not measured")
    cells[1].click()
    expect(page.locator("#rank")).to_contain_text("4% of the window")


def chain_of_waits(ranks):
    """Each rank receives from the one before it, and rank 0 computes."""
    receives = (Operation("recv", rank - 1, 7, 8, 0) for rank in range(1, ranks))
    return job_in_calls([None, *(Call("MPI_Waitall", operations=(r,)) for r in receives)])


def test_a_rank_shows_its_path_of_waits_to_the_culprit(show):
    page = show(chain_of_waits(37))
    page.click("#rank-36")
    first, last = page.locator("#path li").all()
    expect(first).to_have_text(re.compile(r"ranks 36 . 35 . 34 . 32 more . 1: MPI_Waitall"))
    expect(page.locator("#map .on-path")).to_have_count(36)
    expect(page.locator("#rank")).to_contain_text("on MPI_COMM_WORLD")
    last.get_by_role("link", name="0").click()
    expect(page.locator("#rank h2")).to_have_text("Rank 0 culprit")


@pytest.mark.parametrize("width", [390, 1280])
def test_a_large_graph_opens_on_its_culprit_and_no_column_is_cut(show, width):
    capture = simulated_job()
    diagnosis = diagnose(capture)
    victim, edge = diagnosis.groups[1], type(diagnosis.edges[0])
    victim.where, victim.waiting_for = "Foam::aLongName" * 5, "ranks " + "1,3," * 30
    diagnosis.groups += [victim] * 18
    diagnosis.edges = [edge(at, to, False, False) for at in range(20) for to in (0, at * 7 % 20)]
    page = show(capture, diagnosis, viewport={"width": width, "height": 800})
    assert page.locator("#groups").evaluate("e => e.offsetWidth <= e.parentNode.clientWidth")
    page.locator("#graph h2").evaluate("e => e.scrollIntoView()")
    expect(page.locator(".box.culprit text").first).to_be_in_viewport(ratio=1)


def test_back_keeps_the_scroll_position_and_returns_the_focus(show):
    capture = simulated_job()
    capture.gaps = [Gap("node3", "no answer", "Run `ssh NODE true`.")]
    page = show(capture, viewport={"width": 390, "height": 500}, has_touch=True)
    expect(page.locator("#gaps code")).to_have_text("ssh NODE true")
    link = page.get_by_role("link", name="Some evidence is missing")
    link.scroll_into_view_if_needed()
    before = page.evaluate("scrollY")
    link.click()
    page.go_back()
    expect(link).to_be_in_viewport()
    assert page.evaluate("scrollY") == before > 0
    cell = page.locator("#rank-2")
    assert min(cell.bounding_box()["width"], cell.bounding_box()["height"]) >= 44
    cell.click()
    page.locator("#rank").get_by_role("link", name="0").first.click()
    page.go_back()
    expect(cell).to_be_focused()


def test_every_rank_of_a_thousand_has_its_variables(show):
    capture = with_source(simulated_job(ranks=1000))
    capture.nodes[-1].processes[-1].threads[0].variables = (Variables(0, ("42",)),)
    page = show(capture)
    page.click("#rank-999")
    expect(page.locator("#rank")).to_contain_text("error = 42")
