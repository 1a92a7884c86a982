"""The user's ssh configuration and known hosts, for one host."""

import base64
import contextlib
import fnmatch
import getpass
import hmac
import os
import shutil
from functools import cache
from typing import NamedTuple

import paramiko

from hangscope.sources.live.transports.base import UnreachableError
from hangscope.sources.live.transports.ssh_config import openssh_configuration

_NEEDS_OPENSSH = ("proxyjump", "proxycommand", "revokedhostkeys", "knownhostscommand")
_DEFAULTS = {
    "identityfile": "~/.ssh/id_ed25519 ~/.ssh/id_ecdsa ~/.ssh/id_rsa",
    "userknownhostsfile": "~/.ssh/known_hosts",
    "globalknownhostsfile": "/etc/ssh/ssh_known_hosts",
    "port": "22",
}


class Settings(NamedTuple):
    address: str
    port: int
    user: str
    identities: list[str]
    use_agent: bool
    host_keys: dict[str, set[str]]  # by key type, in base64; empty where any key will do


def settings_for(host: str, seconds: float) -> Settings:
    """Return the settings for a host, or raise UnreachableError if paramiko cannot follow them."""
    config = _DEFAULTS | _configuration(host, seconds)
    for option in _NEEDS_OPENSSH:
        if config.get(option, "none") != "none":
            raise UnreachableError(f"{option} needs the system's ssh")
    address, port = config.get("hostname", host), int(config["port"])
    name = config.get("hostkeyalias") or (address if port == 22 else f"[{address}]:{port}")
    files = _paths(f"{config['userknownhostsfile']} {config['globalknownhostsfile']}")
    keys = known_keys(name, [line for file in files for line in _known_hosts(file)])
    # A key that has changed, or is to be recorded, is left to the system's ssh.
    is_lax = config.get("stricthostkeychecking", "").lower() in ("no", "off", "false")
    has_revoked = any(line[0] == "@revoked" for file in files for line in _known_hosts(file))
    if not keys and (has_revoked or not is_lax):
        raise UnreachableError("its host key is not in known_hosts")
    use_agent = config.get("identitiesonly") != "yes" and "identityagent" not in config
    user = config.get("user") or getpass.getuser()
    return Settings(address, port, user, _paths(config["identityfile"]), use_agent, keys)


def known_keys(name: str, lines: list[list[str]]) -> dict[str, set[str]]:
    """Return a host's keys by type, from the split lines of known_hosts.

    paramiko's own reader takes seconds on a cluster's file, and knows no wildcards."""
    revoked = {line[3] for line in lines if line[0] == "@revoked" and len(line) > 3}
    keys: dict[str, set[str]] = {}
    for patterns, kind, key, *_ in lines:
        if patterns[0] not in "@#" and key not in revoked and _names(patterns, name.lower()):
            keys.setdefault(kind, set()).add(key)
    return keys


def _names(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        with contextlib.suppress(ValueError):
            salt, digest = map(base64.b64decode, patterns[3:].split("|"))
            return hmac.digest(salt, name.encode(), "sha1") == digest
        return False
    if "*" not in patterns and "?" not in patterns and name not in patterns.lower():
        return False
    matching = [
        pattern
        for pattern in patterns.lower().replace("[", "[[]").split(",")
        if fnmatch.fnmatchcase(name, pattern.removeprefix("!"))
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


@cache
def _known_hosts(path: str) -> list[list[str]]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return [fields for fields in map(str.split, file) if len(fields) >= 3]
    except OSError:
        return []


def _paths(words: str) -> list[str]:
    return [os.path.expanduser(word) for word in words.split()]


def _configuration(host: str, seconds: float) -> dict[str, str]:
    if not shutil.which("ssh"):
        path = os.path.expanduser("~/.ssh/config")
        found = paramiko.SSHConfig.from_path(path).lookup(host) if os.path.exists(path) else {}
        return {k: " ".join(v) if isinstance(v, list) else v for k, v in found.items()}
    return openssh_configuration(host, seconds)
