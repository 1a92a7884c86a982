"""SSH through paramiko: no prompt, and no host key that the user's own ssh would refuse."""

import contextlib
import errno
import logging
import shlex
import socket
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache

import paramiko

from hangscope.model.verbose import Attempt
from hangscope.sources.live.transports.base import (
    MAX_ERROR_BYTES,
    MAX_LINE,
    Link,
    UnreachableError,
    last_line,
)
from hangscope.sources.live.transports.ssh_settings import Settings, settings_for

logging.getLogger("paramiko").addHandler(logging.NullHandler())
_FAILURES = (paramiko.SSHException, OSError, EOFError, ValueError, subprocess.SubprocessError)


class ParamikoLink:
    def __init__(self, transport: paramiko.Transport, channel: paramiko.Channel) -> None:
        self._transport, self._channel = transport, channel

    def send(self, data: bytes) -> None:
        with Attempt("send over SSH", *_FAILURES):
            self._channel.sendall(data)

    def lines(self) -> Iterator[bytes]:
        output = self._channel.makefile("rb", MAX_LINE)
        with Attempt("read over SSH", *_FAILURES):
            while line := output.readline(MAX_LINE):
                yield line if isinstance(line, bytes) else line.encode()

    def last_error(self) -> str:
        ready = self._channel.recv_stderr_ready()
        return last_line(self._channel.recv_stderr(1 << 20)[-MAX_ERROR_BYTES:]) if ready else ""

    def close(self) -> None:
        self._transport.close()


def open_link(host: str, command: Sequence[str], seconds: float) -> Link:
    with contextlib.ExitStack() as cleanup:
        try:
            settings = settings_for(host, seconds)
            connection = socket.create_connection((settings.address, settings.port), seconds)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport = paramiko.Transport(connection)
            cleanup.callback(transport.close)
            _check_host(transport, settings, seconds)
            _log_in(transport, settings)
            channel = transport.open_session(timeout=seconds)
            channel.exec_command(shlex.join(command))
        except TimeoutError:
            raise UnreachableError(f"no answer in {seconds:.0f} s", silent=True) from None
        except _FAILURES as error:
            reason = getattr(error, "strerror", None) or str(error)
            silent = getattr(error, "errno", None) == errno.EHOSTUNREACH
            raise UnreachableError(reason, silent) from None
        cleanup.pop_all()
        return ParamikoLink(transport, channel)


def _check_host(transport: paramiko.Transport, settings: Settings, seconds: float) -> None:
    options = transport.get_security_options()
    options.key_types = [
        kind
        for kind in options.key_types
        if not settings.host_keys
        or ("ssh-rsa" if kind in ("rsa-sha2-512", "rsa-sha2-256") else kind) in settings.host_keys
    ]
    transport.banner_timeout = transport.handshake_timeout = 2 * seconds
    transport.auth_timeout = seconds
    transport.start_client(timeout=seconds)
    if not transport.initial_kex_done:
        raise TimeoutError
    key = transport.get_remote_server_key()
    if settings.host_keys and key.get_base64() not in settings.host_keys.get(key.get_name(), ()):
        raise UnreachableError("its host key differs from the one in known_hosts")


def _log_in(transport: paramiko.Transport, settings: Settings) -> None:
    with contextlib.closing(paramiko.Agent()) as agent:
        keys = [key for path in settings.identities if (key := _private_key(path))]
        for key in (*(agent.get_keys() if settings.use_agent else ()), *keys):
            with Attempt(
                f"log in with a key of type {key.get_name()}", paramiko.AuthenticationException
            ):
                transport.auth_publickey(settings.user, key)
            if transport.is_authenticated():
                return
    raise UnreachableError("Permission denied: none of your keys was accepted")


@cache
def _private_key(path: str) -> paramiko.PKey | None:
    """Load a key, or return None if it is absent or needs a passphrase."""
    with Attempt(f"load the key {path}", *_FAILURES, TypeError, paramiko.pkey.UnknownKeyType):
        return paramiko.PKey.from_path(path)
    return None
