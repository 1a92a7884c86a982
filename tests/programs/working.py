"""Programs without MPI that work for ever, in ways that could pass for a wait: working.py WAY."""

import concurrent.futures
import hashlib
import itertools
import os
import subprocess
import sys
import time


def iterate():
    x = 0.3
    while x:
        x = 3.9 * x * (1 - x)


def recurse(n=60):
    return n if n < 2 else recurse(n - 1) + recurse(n - 2)


def one_library_call():
    hashlib.pbkdf2_hmac("sha256", b"", b"", 1 << 30)


def converge():
    def sweep(error):
        return error + sum(range(1000)) % 2

    error = 1
    while error > 0:
        error = sweep(error)


def in_a_thread():
    concurrent.futures.ThreadPoolExecutor().submit(iterate).result()


def in_a_child():
    child = subprocess.Popen([sys.executable, __file__, "iterate"])
    while child.poll() is None:
        time.sleep(0.1)


def between_naps():
    while True:
        result = recurse(22)
        time.sleep(result and 0.001)


def writing():
    with open(os.devnull, "wb", 0) as file:
        for _ in itertools.count():
            file.write(bytes(1 << 20))
            time.sleep(0.05)


print("ready", flush=True)
globals()[sys.argv[1]]()
