"""The `--verbose` option, which every command takes."""

import logging
from typing import Any

from typer.core import TyperCommand, TyperOption

from hangscope.model.verbose import log
from hangscope.reports.text import one_line


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Format a log line with no escape sequences, since it may quote the job."""
        return (
            f"hangscope {record.relativeCreated / 1000:6.2f}  {one_line(record.getMessage(), 1000)}"
        )


class VerboseCommand(TyperCommand):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        option = TyperOption(
            param_decls=["--verbose", "-v"],
            is_flag=True,
            is_eager=True,
            expose_value=False,
            callback=_start_log,
            help="Log to stderr what is tried, and why it is given up.",
        )
        self.params.append(option)


def _start_log(_context: object, _option: object, is_wanted: bool) -> None:
    if is_wanted:
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
