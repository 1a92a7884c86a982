"""The commands and the manual, as far as they need no job."""

import os
import re
import sys

import msgspec
import pytest
import typer

from hangscope import Diagnosis
from hangscope.analysis.facts.fact_kinds import COMMON_VALUES, FACT_KINDS
from hangscope.cli.app import app
from support.tools import (
    REPOSITORY,
    assert_refused,
    hangscope,
    run,
)

SITE_SIGNATURE = """order = 10
title = "{culprits} hit our known bug at {location}"
cause = "Known."
[[when]]
fact = "waiting"
call = "MPI_Gather"
version = "<5"
"""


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


def test_the_json_schema_is_current():
    published = (REPOSITORY / "docs/diagnosis.schema.json").read_bytes()
    assert msgspec.json.decode(published) == msgspec.json.schema(Diagnosis)


def test_every_link_in_the_manual_leads_somewhere():
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page.name, name, anchor)


def test_the_collector_loads_no_library_of_the_login_side():
    modules = "hangscope.collectors.__main__, hangscope.collectors.node.stack_reader, sys"
    loaded = run([sys.executable, "-Pc", f"import {modules}; print(*sys.modules)"]).stdout.split()
    assert "drgn" in loaded and not {"networkx", "rich", "paramiko"} & set(loaded)


def test_the_command_line_starts_without_what_it_can_load_while_the_nodes_work():
    loaded = run([sys.executable, "-Pc", "import hangscope.cli.app, sys; print(*sys.modules)"])
    assert "typer" in loaded.stdout.split()
    assert not {"networkx", "rich", "paramiko", "jinja2"} & set(loaded.stdout.split())


def test_the_manual_lists_every_fact_with_its_values():
    page = (REPOSITORY / "docs/writing-a-signature.md").read_text().partition("## Facts")[2]
    rows = re.findall(r"(?m)^\| `([\w-]+)` \|.*\|(.*)\|$", page)
    assert {fact: tuple(re.findall(r"\w+", values)) for fact, values in rows} == FACT_KINDS
    assert all(f"`{value}`" in page for value in COMMON_VALUES)


def test_every_command_takes_verbose():
    commands = typer.main.get_command(app).commands.values()
    assert all(any("-v" in option.opts for option in command.params) for command in commands)
    assert "loading signatures from" in hangscope("signatures", "-v").stderr
