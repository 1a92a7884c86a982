"""What the user asked a guard to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hangscope.sources.live.transports.registry import TransportChoice

ENDED_STATUS = 124


@dataclass(frozen=True)
class Settings:
    stall: float  # 0 for no probes
    timeout: float  # 0 for none
    kill: bool
    kill_stalled: float  # 0 for never
    on_hang: str | None
    window: float
    transport: TransportChoice
    output: Path | None
    signature_folders: tuple[Path, ...]
    with_source: bool


class StartedCommand(NamedTuple):
    command: list[str]
    marker: dict[str, str]  # in the environment of the command, and so of its ranks
    logs: dict[str, int]  # the files behind stdout and stderr, and their sizes at the start
