"""Hangs from the issue trackers of the frameworks: reported.py CASE.

Each was written anew from the report that its docstring names. docs/accuracy.md has the score.
"""

import asyncio
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

ENDPOINT = f"127.0.0.1:{os.environ['PORT']}"
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}
SUBMITS_AT_IMPORT = """
from concurrent.futures import ProcessPoolExecutor
def double(number):
    return 2 * number
with ProcessPoolExecutor(1) as pool:
    print("ready", flush=True)
    pool.submit(double, 4).result()
"""


def ready():
    os.write(1, b"ready\n")


def import_lock():
    """python/cpython#155890: a module submits its own function while it is being imported."""
    Path("submits.py").write_text(SUBMITS_AT_IMPORT)
    sys.path.insert(0, os.getcwd())
    __import__("submits")


class ShardError(Exception):
    def __init__(self, shard):
        super().__init__(shard.name)


def load(_):
    raise ShardError(Path("shard-1"))


def unpicklable_error():
    """python/cpython#103061: a worker's exception cannot be unpickled."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        ready()
        pool.map(load, [1])  # at: unpicklable_error


def cancelled_subprocess():
    """python/cpython#105288: asyncio.run cancels a task that is starting a subprocess."""
    start = asyncio.create_subprocess_exec

    async def run():
        child = await start("true", stdout=subprocess.PIPE)  # at: cancelled_subprocess
        await child.communicate()

    async def main():
        ready()
        await asyncio.wait([0, asyncio.create_task(run())])

    asyncio.run(main())


def pipe_of_grandchild():
    """python/cpython#119710: Process.wait goes on while a grandchild has the child's pipe."""

    async def main():
        child = await asyncio.create_subprocess_shell("sleep 100 & sleep 1", stdout=subprocess.PIPE)
        ready()
        await child.wait()

    asyncio.run(main())


def no_workers():
    """dask/distributed#452: the client has a scheduler, and the scheduler no worker."""
    from distributed import Client, LocalCluster

    client = Client(LocalCluster(n_workers=0, **LOOPBACK))
    results = client.map(abs, range(6))
    ready()
    client.gather(results)  # at: no_workers


def read_folder(_):
    import dask

    return dask.delayed(abs)(-1).compute()


def run_step():
    from distributed import get_client

    client = get_client()
    folders = client.map(read_folder, range(2))
    ready()
    return client.gather(folders)  # at: compute_in_task


def compute_in_task():
    """dask/distributed#7047: a task gathers tasks, which themselves call compute."""
    from distributed import Client, LocalCluster

    client = Client(LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK))
    client.submit(run_step).result()


def lingering_request():
    """zeromq/pyzmq#102: the context is ended while a request has found no server."""
    import zmq

    context = zmq.Context()
    server = context.socket(zmq.REQ)
    server.connect(f"tcp://{ENDPOINT}")
    server.send(b"status")
    server.close()
    ready()
    context.term()  # at: lingering_request


def nobody_binds():
    """zeromq/pyzmq#1319: both ends connect, and neither binds."""
    import zmq

    sender, receiver = (zmq.Context.instance().socket(kind) for kind in (zmq.PUSH, zmq.PULL))
    sender.connect(f"tcp://{ENDPOINT}")
    receiver.connect(f"tcp://{ENDPOINT}")
    sender.send_json("job")
    ready()
    receiver.recv_json()  # at: nobody_binds


def slow_joiner():
    """zeromq/pyzmq#1911: a message is published before the echoing side has subscribed."""
    import zmq

    def opened(side):
        sockets = [zmq.Context.instance().socket(kind) for kind in (zmq.PUB, zmq.SUB)]
        for socket, name in zip(sockets, "ab" if side == "bind" else "ba", strict=True):
            getattr(socket, side)(f"ipc://{os.getcwd()}/{name}")
        sockets[1].subscribe("")
        return sockets

    def echo():
        time.sleep(0.5)
        sender, receiver = opened("bind")
        ready()
        while True:
            sender.send(receiver.recv())

    multiprocessing.get_context("fork").Process(target=echo, daemon=True).start()
    sender, receiver = opened("connect")
    sender.send(b"hello")
    receiver.recv()  # at: slow_joiner


def psum_on_one_host():
    """jax-ml/jax#22740: only the first host's script has the psum. It was reported on GPUs."""
    rank = int("INDEX" in os.environ)
    if not rank:
        subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"INDEX": "1"})
    import jax

    options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": ENDPOINT}
    jax.distributed.initialize(ENDPOINT, 2, rank, **options)
    ones = jax.numpy.ones(jax.local_device_count())
    if not rank:
        ready()
        print(jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(ones))  # at: psum_on_one_host


if __name__ == "__main__":
    globals()[sys.argv[1]]()
