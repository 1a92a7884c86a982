"""The command that looks at many jobs: scan."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from typer import Option

from hangscope.analysis.rules.signatures import load_signatures
from hangscope.cli import options
from hangscope.cli.output import progress_bar
from hangscope.durations import parse_duration
from hangscope.errors import HangscopeError
from hangscope.sources.live.schedulers.registry import choose_scheduler
from hangscope.sources.live.session import DEFAULT_WINDOW
from hangscope.sources.live.transports.registry import TransportChoice

if TYPE_CHECKING:
    from hangscope.scan.results import Scan

MIN_DEADLINE = 6


def scan(
    user: Annotated[
        str | None, Option(metavar="NAME", help="Whose jobs. By default yours, or for root all.")
    ] = None,
    partition: Annotated[str | None, Option(metavar="NAME", help="Only this partition.")] = None,
    window: options.Window = f"{DEFAULT_WINDOW:g}s",
    deadline: Annotated[
        str, Option(metavar="DURATION", help="Report what there is after this long.")
    ] = "5m",
    at_once: Annotated[int, Option(min=1, max=256, help="How many jobs to examine at a time.")] = 8,
    transport: options.Transport = TransportChoice.AUTO,
    signatures: options.Signatures = None,
    json: options.Json = False,
    prometheus: Annotated[
        Path | None, Option(metavar="FILE", help="Also write metrics for the node exporter.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Exit with 1 if any job is hung or stalled.")
    ] = False,
    selector: options.Selector = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
) -> None:
    """Look at all running jobs, and list the stuck ones first."""
    from hangscope.scan.command import scan_jobs
    from hangscope.scan.prometheus import check_destination, write_metrics

    seconds, watched = parse_duration(deadline), parse_duration(window)
    if seconds < MIN_DEADLINE + 2 * watched:
        least = MIN_DEADLINE + 2 * watched
        raise HangscopeError("No scan fits that deadline.", f"Allow {least:g} s or more.")
    if prometheus:
        check_destination(prometheus)
    with progress_bar() as on_progress:
        result = scan_jobs(
            choose_scheduler(None, namespace, context, selector),
            user=user,
            partition=partition,
            window=watched,
            deadline=seconds,
            at_once=at_once,
            transport=transport,
            signatures=load_signatures(signatures or ()),
            on_progress=on_progress,
        )
    if json:
        sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
    else:
        _print_table(result, partition)
    if prometheus:
        write_metrics(result, prometheus)
    if check and any(job.verdict in ("hung", "stalled") for job in result.jobs):
        raise typer.Exit(1)


def _print_table(result: "Scan", partition: str | None) -> None:
    from rich.console import Console
    from rich.text import Text

    from hangscope.scan.table import closing_lines, job_lines

    console = Console(highlight=False)
    if not result.jobs:
        where = f" in the partition {partition!r}" if partition else ""
        console.print(Text(f"No running job was found{where}."))
        return
    for line in job_lines(result):
        if console.is_terminal:
            line.truncate(
                console.width, overflow="crop" if console.options.ascii_only else "ellipsis"
            )
        console.print(line, soft_wrap=True)
    console.print(Text("\n".join(["", *closing_lines(result)])), soft_wrap=True)
