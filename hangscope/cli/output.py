"""What the commands print. rich is loaded late, so that logins start sooner."""

import contextlib
import sys
from collections.abc import Iterator, Sequence

import msgspec
import typer

from hangscope.attachment import Attachment
from hangscope.reports.text import one_line
from hangscope.sources.live.fanout import OnProgress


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
    from rich.console import Console
    from rich.text import Text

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


def print_grid(rows: Sequence[Sequence[tuple[str, str]]]) -> None:
    """Print rows of cells, each a text and its style. Only the last column wraps."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2, 0, 0))
    for _ in rows[0][1:]:
        table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(text, 2000), style) for text, style in row))
    Console(highlight=False).print(table)


@contextlib.contextmanager
def progress_bar() -> Iterator[OnProgress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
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
