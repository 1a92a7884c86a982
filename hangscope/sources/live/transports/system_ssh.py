"""The system's ssh, for what paramiko lacks: host-based and GSSAPI logins, jump hosts and
certificates."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence

from hangscope.model.verbose import Attempt
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.transports.base import (
    Link,
    ProcessLink,
    Routes,
    Transport,
    login_of,
)
from hangscope.sources.live.transports.ssh_config import openssh_configuration

# Host keys are left to the user's settings. Where those would ask, BatchMode refuses.
OPTIONS = (
    "BatchMode=yes",
    "UpdateHostKeys=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "ControlMaster=no",
)
CHEAP_KEY_EXCHANGE = "curve25519-sha256"


class SystemSsh:
    name = "ssh"
    reaches_many = False

    def __init__(self, as_uid: int | None = None) -> None:
        """Root can log in as the job's owner, with the owner's own keys."""
        self._as_uid = as_uid

    def open(self, hosts: Sequence[str], command: Sequence[str], seconds: float) -> Link:
        environment, identity = (None, None) if self._as_uid is None else login_of(self._as_uid)
        config: dict[str, str] = {}
        with Attempt(f"read ssh's settings for {hosts[0]}", OSError, subprocess.SubprocessError):
            config = openssh_configuration(hosts[0], seconds, environment, identity)
        options = [f"-o{option}" for option in options_for(config, seconds)]
        ssh = ["ssh", "-T", *options, "--", hosts[0], shlex.join(command)]
        return ProcessLink(ssh, environment, identity)


def routes(target: Target) -> Routes:
    """Return a login as ourselves for each node, and for root then one as the job's owner."""
    if not shutil.which("ssh"):
        return {}
    logins: list[Transport] = [SystemSsh()]
    if os.geteuid() == 0 and target.uid != 0:
        logins.append(SystemSsh(as_uid=target.uid))
    return dict.fromkeys(target.job.hosts, logins)


def options_for(config: Mapping[str, str], seconds: float) -> list[str]:
    """Return the options for a login, given ssh's effective configuration."""
    options = [*OPTIONS, f"ConnectTimeout={max(1, int(seconds))}"]
    # An older ssh fails on an option that it does not know.
    if "remotecommand" in config:
        options.append("RemoteCommand=none")
    exchanges = config.get("kexalgorithms", "").split(",")
    if CHEAP_KEY_EXCHANGE in exchanges:
        exchanges.sort(key=lambda name: name != CHEAP_KEY_EXCHANGE)
        options.append(f"KexAlgorithms={','.join(exchanges)}")
    return options
