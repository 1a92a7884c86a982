"""The process that `doctor` captures when there is no job. It ends by itself after a minute.

One thread waits for a lock, one for a TCP connection, and one runs in native code.
"""

import contextlib
import hashlib
import signal
import socket
import threading

SECONDS = 60


def compute() -> None:
    while True:
        hashlib.pbkdf2_hmac("sha256", b"", b"", 1 << 30)  # which does not hold the GIL


def receive() -> None:
    # A machine with no loopback interface has no connections to read.
    with (
        contextlib.suppress(OSError),
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as connection,
    ):
        connection.recv(1)


def main() -> None:
    signal.alarm(SECONDS)
    for work in (receive, compute):
        threading.Thread(target=work, daemon=True).start()
    lock = threading.Lock()
    lock.acquire()
    print(flush=True)
    lock.acquire()


if __name__ == "__main__":
    main()
