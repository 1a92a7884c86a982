"""Hangs in a Dask cluster: dask_jobs.py CASE [fixed]. A fixed case has a task that takes long.

Everything is bound to loopback by name, since Dask would otherwise look for an outside route.
"""

import os
import signal
import sys
import time

from distributed import Client, Event, LocalCluster, Lock, get_client, secede
from distributed.core import Status

case, is_broken = sys.argv[1], "fixed" not in sys.argv
LONG = 3600


def ready():
    os.write(1, b"ready\n")


def prepare(is_broken):
    tokens = get_client().submit(time.sleep, LONG, pure=False)
    if not is_broken:
        secede()
    ready()
    return tokens.result()  # at: nested_tasks


def nested_tasks(client):
    client.gather([client.submit(prepare, is_broken)])


def take(seconds):
    lock = Lock("manifest")
    lock.acquire()
    Event("taken").set()
    time.sleep(seconds)
    return lock


def append():
    lock = Lock("manifest")
    Event("taken").wait()
    ready()
    lock.acquire()  # at: lock_kept


def lock_kept(client):
    first = client.submit(take, 0 if is_broken else LONG)
    client.gather([client.submit(append), first])


def lost_worker(client):
    (pid,) = client.run(os.getpid).values()
    if is_broken:
        os.kill(pid, signal.SIGKILL)
        while client.nthreads():
            time.sleep(0.05)
    result = client.submit(time.sleep, LONG)
    ready()
    result.result()  # at: lost_worker


def missing_resource(client):
    result = client.submit(time.sleep, LONG, resources={"GPU": 1} if is_broken else None)
    ready()
    result.result()  # at: missing_resource


def paused_worker(client):
    def pause(dask_worker):
        dask_worker.periodic_callbacks["memory_monitor"].stop()  # or it would resume the worker
        dask_worker.status = Status.paused

    if is_broken:
        client.run(pause)
        while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.running)):
            time.sleep(0.05)
    result = client.submit(time.sleep, LONG)
    ready()
    result.result()  # at: paused_worker


def take_again(is_broken):
    ready()
    if not is_broken:
        time.sleep(LONG)
    Lock("manifest").acquire()  # at: lock_cycle


def lock_cycle(client):
    lock = Lock("manifest")
    lock.acquire()
    client.submit(take_again, is_broken).result()


def short_tasks(client):
    """Healthy: its tasks take no CPU, and keep being finished."""
    results = client.map(time.sleep, [0.3] * 3000, pure=False)
    ready()
    client.gather(results)


if __name__ == "__main__":
    if case == "lost_worker":
        from distributed import Nanny

        Nanny._on_worker_exit_sync = lambda *_: None  # as for a worker that has no nanny
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=2 if case == "lock_kept" else 1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    globals()[case](Client(cluster))
