"""The commands that give a diagnosis: attach, analyze and demo."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hangscope.attachment import analyze_files, attach_to
from hangscope.cli import options
from hangscope.cli.output import progress_bar, show
from hangscope.demo.launch import CASES, DEFAULT_CASE, hanging_job
from hangscope.durations import parse_duration
from hangscope.errors import HangscopeError
from hangscope.sources.live.session import DEFAULT_DEADLINE, DEFAULT_WINDOW, Options
from hangscope.sources.live.targets import find_target, target_of_pid
from hangscope.sources.live.transports.registry import TransportChoice

MIN_DEADLINE = 3


def attach(
    job: Annotated[
        str | None,
        Argument(
            metavar="[JOBID]",
            help="A job, element or step; on Kubernetes, KIND/NAME. By default, your only job.",
        ),
    ] = None,
    pid: Annotated[int | None, Option(help="The launcher, or any ancestor of the ranks.")] = None,
    hosts: Annotated[
        str | None, Option(metavar="NODESET", help="Look on these nodes, such as node\\[1-4].")
    ] = None,
    window: options.Window = f"{DEFAULT_WINDOW:g}s",
    deadline: options.Deadline = f"{DEFAULT_DEADLINE:g}s",
    transport: options.Transport = TransportChoice.AUTO,
    output: options.Output = None,
    signatures: options.Signatures = None,
    json: options.Json = False,
    stacks: options.Stacks = False,
    check: options.Check = False,
    no_source: options.NoSource = False,
    source_dir: Annotated[
        list[Path] | None,
        Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="Where the program's source lies now, if it has moved since the build.",
        ),
    ] = None,
    selector: options.Selector = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
) -> None:
    """Capture a running job, name the cause of its hang, and write a bundle."""
    settings = Options(
        parse_duration(window),
        parse_duration(deadline),
        transport,
        with_source=not no_source,
        source_folders=tuple(source_dir or ()),
    )
    if settings.deadline < MIN_DEADLINE:
        raise HangscopeError("No capture fits that deadline.", f"Allow {MIN_DEADLINE} s or more.")
    with progress_bar() as on_progress:
        target = find_target(job, pid, hosts, namespace, context, selector)
        target.leave_out_this_process()
        attachment = attach_to(target, settings, output, signatures or (), on_progress)
    show(attachment, json, stacks, check)


def analyze(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="One or two bundles; or any logs, stacks, recorder dumps, core files and folders.",
        ),
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="PATH", help="Save a bundle in this file or folder."),
    ] = None,
    signatures: options.Signatures = None,
    json: options.Json = False,
    stacks: options.Stacks = False,
    check: options.Check = False,
) -> None:
    """Diagnose what a dead job left behind, or a bundle again."""
    show(analyze_files(files, signatures or (), output), json, stacks, check)


def demo(
    case: Annotated[str, Argument(help=f"One of {', '.join(CASES)}.")] = DEFAULT_CASE,
    window: options.Window = f"{DEFAULT_WINDOW:g}s",
    output: options.Output = None,
    signatures: options.Signatures = None,
    json: options.Json = False,
    stacks: options.Stacks = False,
    check: options.Check = False,
) -> None:
    """Start a real hanging MPI job here, attach to it, and end it."""
    settings = Options(parse_duration(window))
    with hanging_job(case) as pid:
        print(f"Started a job that hangs. Running: hangscope attach --pid {pid}\n", file=sys.stderr)
        target = target_of_pid(pid)
        target.job.name = "demo"
        with progress_bar() as on_progress:
            attachment = attach_to(target, settings, output, signatures or (), on_progress)
    show(attachment, json, stacks, check)
