"""Ways for a plain Python program to wait: `python_waits.py CASE [fixed]`.

Fixed, each waits in the same place for something that will come, in an hour.
"""

import concurrent.futures
import ctypes
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
import time

case, broken = sys.argv[1], len(sys.argv) < 3
table, journal = threading.Lock(), threading.RLock()


def ready():
    os.write(1, b"ready\n")


def start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    return thread


def fail_or_linger():
    if broken:
        raise ValueError("corrupt sample")
    time.sleep(3600)


def lock_order():
    def take(outer, inner, lingers):
        with outer:
            both_hold.wait()
            if lingers:
                time.sleep(3600)
            with inner:  # at: inner
                pass

    both_hold, retries, loss = threading.Barrier(2, ready), 3, float("nan")
    start(time.sleep, 3600)  # it is alive, but cannot help
    start(take, journal, table, not broken)
    take(table, journal, False)
    return retries, loss


def lock_twice():
    table.acquire()
    if not broken:
        threading.Timer(3600, table.release).start()
    ready()
    table.acquire()


def join_under_lock():
    def record():
        with table:
            pass

    with table:
        thread = start(record if broken else fail_or_linger)
        ready()
        thread.join()


def empty_queue():
    items = queue.Queue()
    ready()
    start(fail_or_linger)
    items.get()


def process_queue():
    items = multiprocessing.Queue()
    ready()
    multiprocessing.Process(target=fail_or_linger).start()
    items.get()


def nested_future():
    def outer():
        inner = executor.submit(time.sleep, 3600)
        ready()
        return inner.result()

    executor = concurrent.futures.ThreadPoolExecutor(1 if broken else 2)
    executor.submit(outer).result()


def task(item):
    if item == 3:
        ready()
        if broken:
            os.kill(os.getpid(), signal.SIGKILL)
        while True:
            sum(range(1000))


def killed_worker():
    with multiprocessing.Pool(2) as pool:
        pool.map(task, range(6), chunksize=1)


def failed_exit():
    start(threading.Event().wait if broken else fail_or_linger)
    ready()
    if broken:
        raise ValueError("loss is NaN")  # at: raise


def stuck_child():
    os.mkfifo("input")
    ready()
    subprocess.run(["cat", "input" if broken else "/dev/zero"], stdout=subprocess.DEVNULL)


def gil_kept():
    def sleep_with_gil():
        ready()
        ctypes.PyDLL(None).sleep(3600)

    start(sleep_with_gil)
    while True:
        time.sleep(0.01)


def server():
    stop = threading.Event()
    if not broken:
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
    ready()
    stop.wait()


if __name__ == "__main__":
    globals()[case]()
