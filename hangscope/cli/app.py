"""The command line, and the one place where errors are printed."""

import contextlib
import errno
import io
import os
import sys
from typing import Annotated

import typer

from hangscope.cli.catalogue import signatures
from hangscope.cli.diagnosing import analyze, attach, demo
from hangscope.cli.doctor import doctor
from hangscope.cli.guarding import allow_attach, run, watch
from hangscope.cli.publishing import report, share
from hangscope.cli.scanning import scan
from hangscope.cli.verbose import VerboseCommand
from hangscope.errors import HangscopeError
from hangscope.reports.text import printable
from hangscope.version import VERSION

_OUTPUT_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    name="hangscope",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_DIAGNOSING = attach, analyze, scan, run, watch
for command in (*_DIAGNOSING, report, share, demo, signatures, doctor, allow_attach):
    # From the first word of a command that is wrapped, options are that command's own.
    wraps = command in (run, allow_attach)
    app.command(cls=VerboseCommand, context_settings={"allow_interspersed_args": not wraps})(
        command
    )


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hangscope {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Name the cause of a hang in an MPI or other multi-node job."""


def run_command_line() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for terminals that are not UTF-8
    try:
        _run_and_flush()
    except HangscopeError as error:
        _fail(error)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _OUTPUT_ERRORS:
            _discard_output()
            remedy = "Free some space, or send the output to another filesystem."
            _fail(HangscopeError(f"Cannot write the output: {error.strerror}.", remedy))
        if os.getenv("HANGSCOPE_TRACEBACK"):
            raise
        remedy = (
            "Please report it, with the output of the same command under HANGSCOPE_TRACEBACK=1."
        )
        _fail(HangscopeError(f"Internal error: {error!r}.", remedy))


def _run_and_flush() -> None:
    try:
        app(prog_name="hangscope")
    except SystemExit:
        with contextlib.suppress(BrokenPipeError, AttributeError):  # no reader, or no stdout
            sys.stdout.flush()
        raise


def _discard_output() -> None:
    """Drop unwritten output, which the interpreter would try again and complain of as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _fail(error: HangscopeError) -> None:
    if error.__cause__ and os.getenv("HANGSCOPE_TRACEBACK"):
        raise error
    with contextlib.suppress(OSError):  # stderr may be as full as stdout
        print(printable(f"hangscope: {error.cause}\n{error.remedy}"), file=sys.stderr)
    sys.exit(error.status)
