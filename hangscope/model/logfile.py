"""Reading the two ends of a log."""

import os
import stat

from hangscope.model.capture import Log

MAX_LOGS = 32  # in one capture
HEAD_BYTES = 32 << 10
TAIL_BYTES = 96 << 10


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace")


def read_log(path: str) -> Log:
    """Return the start and the end of a log.

    Raises OSError for anything but a regular file: reading a pipe would steal the job's data."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    name = decode(os.fsencode(path))
    with open(path, "rb") as file:
        if status.st_size <= HEAD_BYTES + TAIL_BYTES:
            return Log(name, status.st_size, decode(file.read(HEAD_BYTES + TAIL_BYTES)))
        head = file.read(HEAD_BYTES)
        file.seek(status.st_size - TAIL_BYTES)
        tail = file.read(TAIL_BYTES)
    # Half a line could hold half a secret, which redaction would not recognise.
    head, tail = head.rpartition(b"\n")[0], tail.partition(b"\n")[2]
    return Log(name, status.st_size, decode(head), tail=decode(tail))
