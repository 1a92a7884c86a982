"""The system's ssh, for what paramiko lacks: host-based and GSSAPI logins, jump hosts and
certificates."""

import os
import pwd
import shlex
from collections.abc import Sequence

from hangscope.sources.live.transports.base import Link, ProcessLink

OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "ControlMaster=no",
    "RemoteCommand=none",
    # Moves the cheapest key exchange to the front, and keeps the others.
    "KexAlgorithms=^curve25519-sha256",
)


class SystemSsh:
    reaches_many = False

    def __init__(self, as_uid: int | None = None) -> None:
        """Root can log in as the job's owner, with the owner's own keys."""
        self._as_uid = as_uid

    def open(self, hosts: Sequence[str], command: Sequence[str], seconds: float) -> Link:
        options = [f"-o{option}" for option in (*OPTIONS, f"ConnectTimeout={max(1, int(seconds))}")]
        ssh = ["ssh", "-T", *options, "--", hosts[0], shlex.join(command)]
        if self._as_uid is None:
            return ProcessLink(ssh)
        owner = pwd.getpwuid(self._as_uid)
        environment = {"PATH": os.defpath, "HOME": owner.pw_dir, "USER": owner.pw_name}
        groups = [owner.pw_gid, *os.getgrouplist(owner.pw_name, owner.pw_gid)]
        return ProcessLink(ssh, environment, (owner.pw_uid, groups))
