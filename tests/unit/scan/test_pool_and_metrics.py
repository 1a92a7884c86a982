"""What a scan makes of simulated jobs, some of which cannot be looked at."""

import os
import signal
import stat

import pytest

from hangscope.errors import HangscopeError
from hangscope.scan.pool import Limits, examine_all
from hangscope.scan.prometheus import check_destination, write_metrics
from hangscope.scan.results import Scan, ScannedJob, worst_first
from hangscope.scan.table import closing_lines, job_lines
from hangscope.sources.live.schedulers.base import ListedJob


def examine(job):
    if job.name == "refused":
        raise HangscopeError("No node answered.", "Check the node.")
    if job.name == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    if job.name == "blocks":
        signal.pause()
    return ScannedJob(*job, "hung", f"{1 / len(job.name):g}")


def scanned(names, limits):
    jobs = [ListedJob(str(number), "ada", name) for number, name in enumerate(names)]
    return [(job.verdict, job.summary) for job in examine_all(jobs, examine, limits, None)]


def test_a_job_that_cannot_be_examined_costs_only_its_own_line():
    refused, crashed, faulty, judged = scanned(["refused", "crashes", "", "x"], Limits(2, 60, 60))
    assert refused == ("unknown", "No node answered")
    assert crashed == ("unknown", "The process that examined it was ended")
    assert faulty[0] == "unknown" and "ZeroDivisionError" in faulty[1]
    assert judged == ("hung", "1")


def test_each_job_and_the_whole_scan_have_a_deadline():
    assert scanned(["blocks"], Limits(1, 0, 60)) == [("unknown", "It gave no answer in 0 s")]
    late = ("unknown", "The deadline came before it was judged")
    assert scanned(["blocks", "x"], Limits(1, 60, 0.3)) == [late, late]


def scan_of(*jobs):
    return Scan(1, "2026-01-01T00:00:00+00:00", 1.0, worst_first(list(jobs)))


def test_the_costliest_hang_comes_first_and_its_text_stays_on_one_line():
    scan = scan_of(
        ScannedJob("1", "bo", "", "progressing", "fine"),
        ScannedJob("2", "bo", "", "hung", "small", node_hours_lost=1),
        ScannedJob("3", "ada", "", "hung", "a\n\x1b[2Jb [red]", node_hours_lost=40),
    )
    _, *lines = (line.plain for line in job_lines(scan))
    assert [line[0] for line in lines] == ["3", "2", "1"]
    assert lines[0].endswith("[red]") and lines[0].isprintable()
    assert "About 41 node hours" in " ".join(closing_lines(scan))


def test_metrics_are_escaped_and_keep_the_permissions_of_their_file(tmp_path):
    path = tmp_path / "hangscope.prom"
    scan = scan_of(ScannedJob("7", 'a"b\\c', "", "hung", "", nodes=4, since_seconds=60))
    write_metrics(scan, path)
    assert 'hangscope_job_lost_node_seconds{job_id="7",user="a\\"b\\\\c"} 240\n' in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o644)
    write_metrics(scan, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o644 and list(tmp_path.iterdir()) == [path]
    with pytest.raises(HangscopeError, match="folder is missing"):
        check_destination(tmp_path / "none/x.prom")
