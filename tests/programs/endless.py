"""Waits that never end, with the arguments of endless.c."""

import itertools
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

released = multiprocessing.RawValue("i")


def spin():
    while not released.value:
        pass


def count_rounds():
    rounds = 0
    while not released.value:
        rounds += 1
        os.sched_yield()


def nap():
    for _ in itertools.count():
        time.sleep(0.0001)


def timed_event():
    stop = threading.Event()
    while not stop.wait(0.05):
        continue


def empty_queue():
    results = queue.Queue()
    while True:
        try:
            return results.get_nowait()
        except queue.Empty:
            continue


def timed_get():
    results = queue.Queue()
    while True:
        try:
            return results.get(timeout=0.05)
        except queue.Empty:
            continue


def costly_poll():
    def fetch():
        return {"state": "queued", "digest": sum(range(500_000))}

    while True:
        reply = fetch()
        state = reply["state"]
        if state == "finished":
            break
        time.sleep(0.001)


def predicate():
    def is_released():
        return released.value > 0

    deadline = time.time() + 1e6
    while not is_released() and time.time() < deadline:
        pass


def file_to_come():
    folder = Path.cwd()
    while not (folder / "result.dat").exists():
        time.sleep(0.1)


def file_to_go():
    Path("build.lock").touch()
    while os.path.exists("build.lock"):
        time.sleep(20)


def short_commands():
    while subprocess.run("sleep 0.1; test -e result.dat", shell=True).returncode:
        pass


def dead_worker():
    forking = multiprocessing.get_context("fork")
    forking.Process(target=signal.raise_signal, args=(signal.SIGKILL,)).start()
    spin()


def in_background(activity):
    total = 0
    while activity == "computing":
        total += sum(range(10_000))
    if activity == "spinning":
        spin()
    while True:
        print("alive", file=sys.stderr)
        time.sleep(0.02)


if sys.argv[2] != "nothing":
    threading.Thread(target=in_background, args=(sys.argv[2],), daemon=True).start()
print("ready", flush=True)
globals()[sys.argv[1]]()
