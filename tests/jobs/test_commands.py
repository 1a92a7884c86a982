"""The commands, as their user sees them."""

import json
import os
import re
import shutil
import sys

import pytest

from hangscope.analysis.facts.fact_kinds import COMMON_VALUES, FACT_KINDS
from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.tools import (
    REPOSITORY,
    assert_refused,
    causes,
    diagnosis_of,
    hangscope,
    outcome,
    require_tools,
    require_x86,
    run,
)

SITE_SIGNATURE = """\ufefforder = 10\r
verdict = "hung"\r
title = "{culprits} [bold]hit[/] our known bug at {location}"\r
cause = "Known."\r
[[when]]\r
fact = "waiting"\r
call = "MPI_Gather"\r
library = "Open MPI"\r
version = "<5"\r
"""


@pytest.fixture(scope="module")
def bundle():
    with mpi_job(OPENMPI4, "extra_gather.c") as job:
        return job.attach()["bundle"]


def test_the_report_fits_a_plain_screen(bundle):
    done = hangscope(
        "analyze", bundle, "--check", env=os.environ | {"NO_COLOR": "1", "COLUMNS": "80"}
    )
    lines = done.stdout.partition("\nBundle")[0].splitlines()
    assert done.returncode == 1
    assert len(lines) <= 22 and max(map(len, lines)) <= 80 and "\x1b" not in done.stdout
    assert "is HUNG · 3 ranks" in lines[0]
    assert "MPI_Gather    extra_gather.c:10  ranks 1-2 to call MPI_Gather" in done.stdout


def test_merged_stacks(bundle):
    tree = hangscope("analyze", bundle, "--stacks").stdout
    assert "[0] main at extra_gather.c:10" in tree and "[1-2] main at extra_gather.c:14" in tree


def test_a_site_adds_a_signature(bundle, tmp_path):
    folder = tmp_path / "hangscope/signatures"
    folder.mkdir(parents=True)
    (folder / "our-bug.toml").write_text(SITE_SIGNATURE)
    by_config = hangscope(
        "analyze", bundle, "--json", env=os.environ | {"XDG_CONFIG_HOME": str(tmp_path)}
    )
    assert causes(diagnosis_of(by_config)) == ["our-bug"]
    by_flag = hangscope("analyze", bundle, "--signatures", folder)
    assert "Rank 0 [bold]hit[/] our known bug at extra_gather.c:10" in by_flag.stdout


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"waiting"', '"wating"', "no fact 'wating'"),
        ("{location}", "{place}", "{place}"),
        ("call =", "calls =", "calls"),
        ('"MPI_Gather"', '"("', "missing )"),
        ("order = 10", "order = " + "[" * 9000, "invalid"),
        ('"<5"', '"old"', "old"),
    ],
    ids=range(6),
)
def test_an_invalid_signature_is_refused(tmp_path, old, new, named):
    (tmp_path / "bad.toml").write_text(SITE_SIGNATURE.replace(old, new))
    assert_refused(hangscope("signatures", "--signatures", tmp_path), "bad.toml", named)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["attach", "--pid", "4194303"], "no process 4194303"),
        (["attach", "--pid", "1", "--window", "soon"], "not a duration"),
        (["attach", "17"], "No batch scheduler"),
        (["analyze", "absent.log"], "Cannot read absent.log"),
        (["analyze", "absent.zip"], "no file absent.zip"),
        (["analyze", "/dev/zero"], "not a regular file"),
        (["demo", "nothing"], "recv-cycle"),
        (["signatures", "nothing"], "lists them"),
    ],
)
def test_bad_input(arguments, named):
    assert_refused(hangscope(*arguments, env=os.environ | {"PATH": "/nowhere"}), named)


def test_the_catalogue_page_is_current():
    assert (
        hangscope("signatures", "--markdown").stdout
        == (REPOSITORY / "docs/signatures.md").read_text()
    )
    assert "ftell" in hangscope("signatures", "impi-sysfs-ftell").stdout


def test_the_collector_loads_no_library_of_the_login_side():
    modules = "hangscope.collectors.__main__, hangscope.collectors.node.stack_reader, sys"
    loaded = run([sys.executable, "-Pc", f"import {modules}; print(*sys.modules)"]).stdout.split()
    assert "drgn" in loaded and not {"networkx", "rich", "paramiko"} & set(loaded)


@pytest.mark.timeout(600)
def test_the_demo_runs_from_a_git_url_with_only_python(tmp_path):
    """pip builds a wheel of the checkout, and installs that."""
    require_tools("git")
    require_x86()
    source = shutil.copytree(
        REPOSITORY, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info")
    )
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.org commit -qm t"
    assert run(["sh", "-c", git], cwd=source).returncode == 0
    assert run([sys.executable, "-m", "venv", tmp_path / "venv"]).returncode == 0
    programs = tmp_path / "venv/bin"
    done = run(
        [programs / "pip", "install", f"hangscope[demo] @ git+file://localhost{source}"],
        timeout=500,
    )
    assert done.returncode == 0, done.stderr

    def demo(*arguments):
        done = run(
            [programs / "hangscope", "demo", "--json", *arguments],
            cwd=tmp_path,
            env={"PATH": "/nowhere"},
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert outcome(demo()) == ("hung", "root-stuck-in-gather", "0")
    cycle = demo("recv-cycle")
    assert outcome(cycle) == ("hung", "recv-cycle", "0-3")
    assert [rank["call"]["peer"] for rank in cycle["ranks"]] == [3, 0, 1, 2]
    assert cycle["job"]["library"].startswith("MPICH")


def test_the_manual_lists_every_fact_with_its_values():
    page = (REPOSITORY / "docs/writing-a-signature.md").read_text().partition("## Facts")[2]
    rows = re.findall(r"(?m)^\| `([\w-]+)` \|.*\|(.*)\|$", page)
    assert {fact: tuple(re.findall(r"\w+", values)) for fact, values in rows} == FACT_KINDS
    assert all(f"`{value}`" in page for value in COMMON_VALUES)
