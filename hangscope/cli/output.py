"""Showing a diagnosis, and the progress towards one."""

import contextlib
import sys
from collections.abc import Iterator

import msgspec
import typer
from rich.console import Console
from rich.text import Text

from hangscope.attachment import Attachment
from hangscope.capture.fanout import OnProgress
from hangscope.reports.text import one_line


def show(attachment: Attachment, json: bool, stacks: bool, check: bool) -> None:
    diagnosis = attachment.diagnosis
    if json:
        document = (
            msgspec.to_builtins(diagnosis) | {"stacks": _stacks(attachment)}
            if stacks
            else diagnosis
        )
        sys.stdout.buffer.write(msgspec.json.encode(document) + b"\n")
        sys.stdout.flush()
    else:
        _print_report(attachment, stacks)
    if check and diagnosis.verdict in ("hung", "stalled"):
        raise typer.Exit(1)


def _print_report(attachment: Attachment, stacks: bool) -> None:
    from hangscope.reports.terminal import render

    console = Console(highlight=False)
    if stacks:
        console.print(Text(_stacks(attachment)), soft_wrap=True)
    console.print(render(attachment.diagnosis))
    if bundle := attachment.bundle:
        size = f"{max(1, round(bundle.stat().st_size / 1000))} kB"
        console.print(
            Text.assemble("\n", ("Bundle  ", "cyan"), f"{one_line(str(bundle))} ({size})"),
            soft_wrap=True,
        )
        console.print(Text("        for a bug report: hangscope share <bundle>", "dim"))


@contextlib.contextmanager
def progress_bar() -> Iterator[OnProgress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Finding the job", total=None)
        yield lambda what, done, total: progress.update(
            task, description=what, completed=done, total=total
        )


def _stacks(attachment: Attachment) -> str:
    from hangscope.reports.stack_tree import stacks_text

    return stacks_text(attachment.capture)
