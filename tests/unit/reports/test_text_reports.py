"""Markdown and DOT, read back by real parsers. The captures are simulated."""

import re
import stat
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from hangscope import diagnose
from hangscope.analysis.diagnosis import Edge
from hangscope.model.capture import Frame, Gap, Process
from hangscope.reports.dot import dot_graph
from hangscope.reports.drawing import MAX_ARROWS, MAX_BOXES, drawing_of
from hangscope.reports.html import html_report
from hangscope.reports.markdown import markdown_report
from support.samples import bundle_of, with_text_everywhere
from support.simulation import simulated_job
from support.tools import assert_refused, hangscope, require_tools, run

GITHUB_LIMIT = 65_536
MARKUP = '\n```\n<img src=x> ![a](b) [c](d) @octocat #12 **b** `"];x->y\\N %%{init}%% \x1b[2J\\'


def markdown_of(capture):
    return markdown_report(capture, diagnose(capture))


def test_markdown_answers_what_maintainers_ask():
    capture = simulated_job(log="".join(f"step {n}\n" for n in range(500)))
    capture.nodes[0].processes.append(
        Process(7, 1, "mpirun", "launcher", command=("mpirun", "a b"))
    )
    for process in capture.nodes[1].processes:
        process.library = replace(process.library, version="5.0.3")
    text = markdown_of(capture)
    for expected in (
        "is HUNG",
        "root-stuck-in-gather",
        "```mermaid",
        "g1 --> g0",
        "[1-3] main at solver.c:58",
        "mpirun 'a b'",
        "UCX_TLS=rc,sm\n",
        "Rocky Linux 9.4",
        "Xeon 8480",
        "Interface ib0: 10.77.0.2/16",
        "step 499\n```",
        "Not redacted",
    ):
        assert expected in text
    assert re.search(r"Open MPI 4.1.4 .* on node1\n.*Open MPI 5.0.3 .* on node2", text)


def test_everything_is_capped_when_everything_differs():
    hosts = [f"{n * 7919:x}-{'h' * 40}" for n in range(300)]
    capture = simulated_job("ring", 600, hosts, log="é" * 300 + "\n" + ("🙂" * 300 + "\n") * 99)
    capture.logs *= 9
    for n, node in enumerate(capture.nodes):
        node.environments[0] |= {f"UCX_{n}_{k}": "v" * 2000 for k in range(3)}
        node.stacks = [
            (s[0], Frame("f" * 300, f"/{'<' * 60}{n}.c", n + 1, "/a")) for s in node.stacks
        ]
        node.gaps = [Gap(node.host, f"{n} {'`*' * 300}", "Retry.")]
        node.machine.kernel = f"{n}" * 200
    diagnosis = diagnose(capture)
    diagnosis.findings *= 200
    diagnosis.edges += [Edge(a, b, False, True) for a in range(40) for b in range(40)]
    text = markdown_report(capture, diagnosis)
    assert len(text.encode()) < GITHUB_LIMIT - 5000
    assert text.count("```") % 2 == 0 and text.rstrip().endswith("to post.")
    drawing = drawing_of(diagnosis)
    assert (len(drawing.boxes), len(drawing.arrows)) == (MAX_BOXES, MAX_ARROWS)
    assert drawing.left_out in text and "280 more groups" in drawing.left_out
    assert len(html_report(capture, diagnosis)) < 1_000_000


def test_markup_stays_text_in_markdown():
    plain = markdown_of(simulated_job("dead-mount", log="hi"))
    text = markdown_of(with_text_everywhere(simulated_job("dead-mount", log="hi"), MARKUP))
    blocks = MarkdownIt().parse(text)
    assert [b.info for b in blocks if b.type == "fence"] == re.findall(r"```(\w+)", plain)
    assert not [block for block in blocks if block.type == "html_block"]
    inline = [child for block in blocks for child in block.children or ()]
    assert {child.type for child in inline} <= {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert not any(re.search("[@#]", child.content) for child in inline if child.type == "text")
    assert "\x1b" not in text
    (graph,) = (block.content for block in blocks if block.info == "mermaid")
    for label in re.findall(r'\["(.*)"\]', graph):
        assert re.fullmatch(r"([\w .,()-]|#\d+;|<br>)*", label)


def test_dot_is_a_graph_whose_labels_stay_text():
    diagnosis = diagnose(simulated_job())
    diagnosis.groups[0].where = '"];x->y <b>&amp;\\N\\'
    diagnosis.edges = [Edge(0, 1, False, False), Edge(1, 0, True, False)]
    require_tools("dot")
    drawn = run(["dot", "-Tsvg"], stdin=None, input=dot_graph(diagnosis)).stdout
    assert (drawn.count('class="node"'), drawn.count("stroke-dasharray")) == (2, 1)
    texts = list(ElementTree.fromstring(drawn).itertext())
    assert diagnosis.groups[0].where in texts and "rank 0 (culprit)" in texts


@pytest.mark.parametrize(
    ("kind", "start"), [("html", "<!DOCTYPE html>"), ("markdown", "## Rank 0"), ("dot", "digraph")]
)
def test_report_writes_beside_a_taken_name(tmp_path, kind, start):
    bundle = bundle_of(simulated_job(), tmp_path)
    (tmp_path / "out.x").write_text("mine")
    done = hangscope("report", bundle, "--format", kind, "-o", "out.x", cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("out-1.x\n", "")
    assert (tmp_path / "out-1.x").read_text().startswith(start)
    assert stat.S_IMODE((tmp_path / "out-1.x").stat().st_mode) == 0o600
    assert (tmp_path / "out.x").read_text() == "mine"


def test_report_defaults(tmp_path):
    bundle = bundle_of(simulated_job(), tmp_path)
    assert hangscope("report", bundle, cwd=tmp_path).stdout == "job.html\n"
    assert hangscope("report", bundle, "--format", "dot").stdout.startswith("digraph")
    assert_refused(hangscope("report", tmp_path / "job.html"), "no hangscope bundle")
