"""This node needs no login."""

from collections.abc import Sequence

from hangscope.sources.live.transports.base import Link, ProcessLink


class Local:
    reaches_many = False

    def open(self, hosts: Sequence[str], command: Sequence[str], seconds: float) -> Link:
        return ProcessLink(command)
