"""Healthy Python jobs that look hung for a while, with the arguments of looks_hung.c."""

import asyncio
import concurrent.futures
import contextlib
import fcntl
import queue
import signal
import subprocess
import sys
import threading
import time

# So that the library's threads do not take the signal.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])

from mpi4py import MPI  # noqa: E402

world = MPI.COMM_WORLD
how, others, actor, seconds = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
neighbour = (actor + 1) % world.size


def ready():
    world.Barrier()
    print("ready", flush=True)
    return world.rank == actor


def compute():
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(10_000))


def receive_after(start):
    if ready():
        start(lambda *_: world.send("stop", dest=actor, tag=1))
        world.recv(source=MPI.ANY_SOURCE, tag=1)


def timer_sends():
    receive_after(lambda send: threading.Timer(seconds, send).start())


def future_sends():
    pool = concurrent.futures.ThreadPoolExecutor()
    receive_after(lambda send: pool.submit(time.sleep, seconds).add_done_callback(send))


def event_loop_sends():
    def start(send):
        loop = asyncio.new_event_loop()
        loop.call_later(seconds, send)
        threading.Thread(target=loop.run_forever, daemon=True).start()

    receive_after(start)


def computing_thread():
    receive_after(lambda send: threading.Thread(target=lambda: send(compute())).start())


def lock_with_alarm():
    def give_up(*_):
        raise TimeoutError

    lock = open("cache.lock", "w")  # noqa: SIM115
    if world.rank == neighbour:
        fcntl.flock(lock, fcntl.LOCK_EX)
    if ready():
        signal.signal(signal.SIGALRM, give_up)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.setitimer(signal.ITIMER_REAL, seconds)
        with contextlib.suppress(TimeoutError):
            fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def queue_with_timeout():
    if ready():
        with contextlib.suppress(queue.Empty):
            queue.Queue().get(timeout=seconds)


def lock_freed_by_timer():
    lock = threading.Lock()
    if ready():
        lock.acquire()
        threading.Timer(seconds, lock.release).start()
        lock.acquire()


def slow_operator():
    first_call = [world.rank == actor]

    def merge(*_):
        if first_call.pop() if first_call else False:
            time.sleep(seconds)

    operator = MPI.Op.Create(merge, commute=True)
    ready()
    world.Reduce(bytearray(1), bytearray(1), operator, actor)


def slow_unpickling():
    class Slow:
        def __reduce__(self):
            return time.sleep, (seconds,)

    ready()
    world.gather(Slow() if world.rank == neighbour else None, root=actor)


def sleeping_child():
    if ready():
        subprocess.run(["sleep", str(seconds)], check=True)


def polling():
    end = time.monotonic() + seconds
    if ready():
        while not world.Iprobe(neighbour, 9) and time.monotonic() < end:
            time.sleep(0.001)


def meet():
    if others == "barrier":
        world.Barrier()
    elif others == "allreduce":
        world.allreduce(1)
    elif others == "bcast":
        world.bcast(1, root=actor)
    elif others in ("recv", "wait") and world.rank == actor:
        for peer in set(range(world.size)) - {actor}:
            world.send(1, dest=peer, tag=2)
    elif others == "recv":
        world.recv(source=actor, tag=2)
    elif others == "wait":
        world.irecv(source=actor, tag=2).wait()


kept_open = globals()[how]()
meet()
MPI.Finalize()
print("done")
