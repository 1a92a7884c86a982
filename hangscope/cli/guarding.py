"""The commands that prepare for a hang: run, watch and allow-attach."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hangscope.analysis.rules.signatures import load_signatures
from hangscope.bundle.files import check_writable
from hangscope.bundle.write import bundle_path
from hangscope.cli import options
from hangscope.durations import parse_duration
from hangscope.errors import HangscopeError
from hangscope.guard.settings import ENDED_STATUS, Settings
from hangscope.sources.live.schedulers.registry import choose_scheduler
from hangscope.sources.live.session import DEFAULT_WINDOW
from hangscope.sources.live.transports.registry import TransportChoice

DEFAULT_STALL = "10m"

Command = Annotated[list[str], Argument(metavar="-- CMD...", help="The command, as usual.")]
Stall = Annotated[
    str, Option(metavar="DURATION", help="Capture after this long with no progress; 0 for never.")
]
Timeout = Annotated[
    str, Option(metavar="DURATION", help="Capture after this long in any case; 0 for never.")
]
Kill = Annotated[
    bool, Option("--kill", help="Then end a hung job, or at --timeout any job, and exit with 124.")
]
KillStalled = Annotated[
    str,
    Option(metavar="DURATION", help="End a job that stays stalled or hung this long; 0 for never."),
]
Record = Annotated[
    bool, Option("--record", help="Keep a history of each rank's MPI calls, in its own memory.")
]
OnHang = Annotated[
    str | None, Option(metavar="CMD", help="A shell command that gets the report on stdin.")
]


def run(
    command: Command,
    stall: Stall = DEFAULT_STALL,
    timeout: Timeout = "0",
    kill: Kill = False,
    kill_stalled: KillStalled = "0",
    on_hang: OnHang = None,
    window: options.Window = f"{DEFAULT_WINDOW:g}s",
    transport: options.Transport = TransportChoice.AUTO,
    output: options.Output = None,
    signatures: options.Signatures = None,
    no_source: options.NoSource = False,
    record: Record = False,
) -> None:
    """Run a job, and capture it when it stalls or is about to time out."""
    from hangscope.guard.launch import run_guarded

    settings = _settings(
        stall,
        timeout,
        kill,
        kill_stalled,
        on_hang,
        window,
        transport,
        output,
        signatures,
        no_source,
    )
    run_guarded(command, settings, record)


def watch(
    job: Annotated[
        str | None, Argument(metavar="JOBID", help="A job that is queued or running.")
    ] = None,
    stall: Stall = DEFAULT_STALL,
    timeout: Timeout = "0",
    kill: Kill = False,
    kill_stalled: KillStalled = "0",
    on_hang: OnHang = None,
    window: options.Window = f"{DEFAULT_WINDOW:g}s",
    transport: options.Transport = TransportChoice.AUTO,
    output: options.Output = None,
    signatures: options.Signatures = None,
    no_source: options.NoSource = False,
    selector: options.Selector = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
) -> None:
    """Guard a job as run does, from the login node, until it ends."""
    from hangscope.guard.watch import watch_job

    settings = _settings(
        stall,
        timeout,
        kill,
        kill_stalled,
        on_hang,
        window,
        transport,
        output,
        signatures,
        no_source,
    )
    job = selector if job is None else job
    if job is None:
        raise HangscopeError("No job was named.", "Give its id, or its pods with --selector.")
    if watch_job(choose_scheduler(job, namespace, context, selector), job, settings):
        raise typer.Exit(ENDED_STATUS)


def allow_attach(command: Command) -> None:
    """Start one rank so that it can be traced where Yama forbids that."""
    from hangscope.readiness.allow_attach import exec_traceable

    exec_traceable(command)


def _settings(
    stall: str,
    timeout: str,
    kill: bool,
    kill_stalled: str,
    on_hang: str | None,
    window: str,
    transport: TransportChoice,
    output: Path | None,
    signatures: list[Path] | None,
    no_source: bool,
) -> Settings:
    seconds = parse_duration(window)
    if not seconds:
        raise HangscopeError("One sample cannot show a stall.", "Give a --window above 0.")
    # A mistake in these is refused now, and not found out at the hang.
    if folders := tuple(signatures or ()):
        load_signatures(folders)
    if output:
        check_writable(bundle_path("job", output))
    periods = parse_duration(stall), parse_duration(kill_stalled)
    return Settings(
        min(filter(None, periods), default=0),
        parse_duration(timeout),
        kill,
        periods[1],
        on_hang,
        seconds,
        transport,
        output,
        folders,
        with_source=not no_source,
    )
