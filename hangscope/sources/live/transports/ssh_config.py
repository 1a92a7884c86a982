"""What the user's own `ssh NODE` would do. OpenSSH alone follows Include and every Match."""

import subprocess
from collections.abc import Mapping

from hangscope.sources.live.transports.base import Identity


def openssh_configuration(
    host: str,
    seconds: float,
    environment: Mapping[str, str] | None = None,
    identity: Identity | None = None,
) -> dict[str, str]:
    """Return ssh's options for a host, named in lower case. Raise OSError or SubprocessError."""
    uid, groups = identity or (None, None)
    listed = subprocess.run(
        ["ssh", "-G", "--", host],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=seconds,
        check=True,
        env=environment,
        user=uid,
        group=groups[0] if groups else None,
        extra_groups=groups,
    )
    config: dict[str, str] = {}
    for line in listed.stdout.splitlines():
        option, _, value = line.partition(" ")
        config[option] = f"{config[option]} {value}" if option in config else value
    return config
