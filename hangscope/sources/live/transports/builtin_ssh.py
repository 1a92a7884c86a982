"""SSH with no process for each node, through paramiko, which is imported only on first use."""

from collections.abc import Sequence

from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.transports.base import Link, Routes, Transport


class Paramiko:
    name = "ssh"
    reaches_many = False

    def open(self, hosts: Sequence[str], command: Sequence[str], seconds: float) -> Link:
        from hangscope.sources.live.transports.paramiko_ssh import open_link

        return open_link(hosts[0], command, seconds)


def routes(target: Target) -> Routes:
    login: list[Transport] = [Paramiko()]
    return dict.fromkeys(target.job.hosts, login)
