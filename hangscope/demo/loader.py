"""A plain Python program whose producer thread dies. Its argument is the pid of the demo."""

import ctypes
import queue
import sys
import threading
from pathlib import Path

PR_SET_PTRACER = 0x59616D61
LINES = ("0.25", "0.5", "n/a", "1.0")


def produce(batches: queue.Queue[float]) -> None:
    for line in LINES:
        batches.put(float(line))


def main() -> None:
    # Where Yama's scope is 1, this lets the demo command and its collector attach.
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(int(sys.argv[1])), 0, 0, 0)
    batches: queue.Queue[float] = queue.Queue()
    producer = threading.Thread(target=produce, args=[batches], name="reader")
    producer.start()
    producer.join()
    Path("ready-0").touch()
    total = 0.0
    for _step in range(len(LINES)):
        total += batches.get()
    print(total)


if __name__ == "__main__":
    main()
