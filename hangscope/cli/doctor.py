"""The doctor command."""

from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from hangscope.cli import options
from hangscope.cli.output import print_grid

_STYLES = {"ok": "green", "note": "yellow", "problem": "red"}


def doctor(
    job: Annotated[
        str | None,
        Argument(metavar="[JOBID]", help="Check its nodes. By default, one of your running jobs."),
    ] = None,
    json: options.Json = False,
    check: Annotated[bool, Option("--check", help="Exit with 1 if there is a problem.")] = False,
    selector: options.Selector = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
) -> None:
    """Say before any hang what will and will not work here, and the remedy."""
    from hangscope.readiness.doctor import examine

    checks = examine(job, namespace, context, selector)
    if json:
        print(msgspec.json.encode({"checks": checks}).decode())
    else:
        rows = []
        for found in checks:
            rows.append(
                [(found.status, _STYLES[found.status]), (found.topic, ""), (found.what, "")]
            )
            if found.remedy:
                rows.append([("", ""), ("", ""), (found.remedy, "cyan")])
        print_grid(rows)
    if check and any(found.status == "problem" for found in checks):
        raise typer.Exit(1)
