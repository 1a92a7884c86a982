"""Programs without MPI that look hung, and end by themselves: recovers.py WAY SECONDS.

What ends the wait lies outside the job, or above the process that is stuck.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
import os
import queue
import select
import signal
import socket
import subprocess
import sys
import threading
import time

way, seconds = sys.argv[1], int(sys.argv[2])
forking = multiprocessing.get_context("fork")


def ready():
    print("ready", flush=True)


def from_outside(action):
    """Runs it later in an orphan with no variables, which is no part of the job any more."""
    job = os.getpid()
    script = f"(for _ in $(seq {seconds}); do sleep 1; kill -0 {job} || exit; done; {action}) &"
    subprocess.run(["bash", "-c", script], env={"PATH": os.defpath}, close_fds=False)
    ready()


def pipe_from_orphan():
    reader, writer = os.pipe()
    os.set_inheritable(writer, True)
    from_outside(f"echo >&{writer}")
    os.read(reader, 1)


def socket_from_orphan():
    ours, theirs = socket.socketpair()
    theirs.set_inheritable(True)
    forking.Process(target=theirs.recv, args=(1,), daemon=True).start()
    from_outside(f"echo >&{theirs.fileno()}")
    ours.recv(1)


def named_pipe():
    os.mkfifo("requests")
    both_ends = os.open("requests", os.O_RDWR)
    from_outside("echo >requests")
    os.read(both_ends, 1)


def until_interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=queue.Queue().get, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        from_outside(f"kill -INT {os.getpid()}")
        threading.Event().wait()


def signal_on_descriptor():
    reader, writer = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGUSR1, lambda *_: None)
    from_outside(f"kill -USR1 {os.getpid()}")
    select.select([reader], [], [])


def signal_sends_sentinel():
    tasks = forking.Queue()
    worker = forking.Process(target=tasks.get)
    worker.start()
    signal.signal(signal.SIGUSR1, lambda *_: tasks.put(None))
    from_outside(f"kill -USR1 {os.getpid()}")
    worker.join()


def idle_event_loop():
    async def serve():
        tasks = asyncio.Queue()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, tasks.put_nowait, None)
        from_outside(f"kill -TERM {os.getpid()}")
        await tasks.get()

    asyncio.run(serve())


def child_under_alarm():
    child = forking.Process(target=lambda: (signal.alarm(seconds), queue.Queue().get()))
    child.start()
    ready()
    child.join()


def child_with_timeout():
    child = forking.Process(target=queue.Queue().get)
    child.start()
    ready()
    child.join(seconds)
    child.kill()


def command_under_timeout():
    ready()
    stuck = [sys.executable, "-c", "import queue; queue.Queue().get()"]
    subprocess.run(["timeout", str(seconds), *stuck])


def pool_with_slow_input():
    reader, writer = os.pipe()
    with forking.Pool(1) as pool:
        os.set_inheritable(writer, True)
        from_outside(f"echo >&{writer}")
        next(pool.imap(len, itertools.islice(os.fdopen(reader), 1)))


def thread_with_shared_event():
    started, (reader, writer) = forking.Event(), os.pipe()
    if not (middle := os.fork()):
        if not os.fork():
            for _ in range(seconds):
                time.sleep(os.path.exists(f"/proc/{JOB}"))
            started.set()
        os._exit(0)
    os.waitpid(middle, 0)
    threading.Thread(target=lambda: started.wait() and os.write(writer, b"!")).start()
    ready()
    os.read(reader, 1)


JOB = os.getpid()
globals()[way]()
print("done")
