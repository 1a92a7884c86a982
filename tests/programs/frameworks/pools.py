"""Hangs of pools and executors: pools.py CASE [fixed]. A fixed case has tasks that take long."""

import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

case, is_broken = sys.argv[1], "fixed" not in sys.argv
LONG = 3600
log_lock = threading.Lock()


def ready():
    os.write(1, b"ready\n")


def nested_submit():
    outer = ThreadPoolExecutor(2)
    inner = outer if is_broken else ThreadPoolExecutor(2)
    both = threading.Barrier(2, ready)

    def read_shard(_):
        both.wait()
        return inner.submit(time.sleep, LONG).result()  # at: nested_submit

    list(outer.map(read_shard, range(4)))


def nested_map():
    outer = ThreadPool(2)
    inner = outer if is_broken else ThreadPool(2)
    both = threading.Barrier(2, ready)

    def read_shard(_):
        both.wait()
        return inner.map(time.sleep, [LONG])  # at: nested_map

    outer.map(read_shard, range(2))


def callback_waits():
    pool = multiprocessing.get_context("fork").Pool(1)

    def refine(_):
        result = pool.apply_async(time.sleep, [0 if is_broken else LONG])
        ready()
        if is_broken:
            result.get()  # at: callback_waits

    pool.apply_async(abs, [1], callback=refine).get()
    pool.apply(abs, [1])


def log(seconds):
    ready()
    with log_lock:  # at: forked_lock
        time.sleep(seconds)


def forked_lock():
    with log_lock:
        pool = multiprocessing.get_context("fork" if is_broken else "spawn").Pool(1)
    pool.map(log, [LONG])


if __name__ == "__main__":
    globals()[case]()
