"""The commands, as their user sees them."""

import json
import os
import shutil
import sys

import pytest

from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.readme_sample import README, SAMPLE, demo_screen
from support.tools import (
    REPOSITORY,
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


def test_the_readme_shows_what_the_demo_prints():
    """scripts/write-generated-docs renews it."""
    require_x86()
    assert SAMPLE.search(README.read_text())[0] == demo_screen()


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
