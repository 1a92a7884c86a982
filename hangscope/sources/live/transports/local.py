"""Starting a command on this machine, which needs no login."""

from collections.abc import Sequence

from hangscope.hosts import is_this_host
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.transports.base import Link, ProcessLink, Routes


class Local:
    name = "local"
    reaches_many = False

    def open(self, hosts: Sequence[str], command: Sequence[str], seconds: float) -> Link:
        return ProcessLink(command)


def routes(target: Target) -> Routes:
    return {host: [Local()] for host in target.job.hosts if is_this_host(host)}
