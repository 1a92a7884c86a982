"""The doctor command."""

from typing import Annotated

import msgspec
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from hangscope.cli import options
from hangscope.reports.text import one_line

_STYLES = {"ok": "green", "note": "yellow", "problem": "red"}


def doctor(
    job: Annotated[
        str | None,
        Argument(metavar="[JOBID]", help="Check its nodes. By default, one of your running jobs."),
    ] = None,
    json: options.Json = False,
    check: Annotated[bool, Option("--check", help="Exit with 1 if there is a problem.")] = False,
) -> None:
    """Say before any hang what will and will not work here, and the remedy."""
    from hangscope.guard.doctor import examine

    checks = examine(job)
    if json:
        print(msgspec.json.encode({"checks": checks}).decode())
    else:
        table = Table.grid(padding=(0, 2, 0, 0))
        for _ in range(3):
            table.add_column(overflow="fold")
        for found in checks:
            status = Text(found.status, _STYLES[found.status])
            table.add_row(status, found.topic, Text(one_line(found.what)))
            if found.remedy:
                table.add_row("", "", Text(one_line(found.remedy), "cyan"))
        Console(highlight=False).print(table)
    if check and any(found.status == "problem" for found in checks):
        raise typer.Exit(1)
