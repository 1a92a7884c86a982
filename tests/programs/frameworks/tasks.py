"""Hangs of asyncio's tasks: tasks.py CASE [fixed]. With LOOP=uvloop they run on that loop.

A fixed case ends up idle, as a server with nothing to do.
"""

import asyncio
import contextlib
import os
import sys
import threading
import time

case, is_broken = sys.argv[1], "fixed" not in sys.argv


def start(coroutine, name):
    return asyncio.create_task(coroutine, name=name)


async def serve():
    server = await asyncio.start_server(lambda *_: None, "127.0.0.1", 0)
    await server.serve_forever()


async def await_cycle():
    async def load(other):
        if is_broken:
            await loading[other]  # at: await_cycle

    loading = {"tokenizer": start(load("model"), "tokenizer")}
    loading["model"] = start(load("tokenizer"), "model")
    await asyncio.gather(*loading.values())


async def cycle_in_server():
    index, store = asyncio.Lock(), asyncio.Lock()

    @contextlib.asynccontextmanager
    async def transaction(lock):
        async with lock:
            yield

    async def update(first, second):
        async with transaction(first):
            await asyncio.sleep(0)
            async with second:  # at: cycle_in_server
                pass

    order = (store, index) if is_broken else (index, store)
    updates = start(update(index, store), "reader"), start(update(*order), "writer")
    await asyncio.gather(serve(), *updates)


async def lock_twice():
    cache = asyncio.Lock()
    async with cache:
        await asyncio.sleep(0)
        async with cache if is_broken else asyncio.Lock():  # at: lock_twice
            pass


async def dead_consumer():
    async def write_all():
        while True:
            (await rows.get())["text"].lower()

    rows = asyncio.Queue(4)
    writer = start(write_all(), "writer")
    for number in range(100):
        await rows.put({} if number == 3 and is_broken else {"text": "a"})  # at: dead_consumer
    return writer


async def no_task_done():
    async def consume():
        while True:
            if await rows.get() or not is_broken:
                rows.task_done()

    rows = asyncio.Queue()
    consumer = start(consume(), "consumer")
    for number in range(3):
        rows.put_nowait(number)
    await rows.join()  # at: no_task_done
    return consumer


async def blocking_sleep():
    async def fetch():
        if is_broken:
            time.sleep(3600)  # at: blocking_sleep
        await asyncio.to_thread(time.sleep, 3600)

    await asyncio.gather(start(asyncio.sleep(0), "first"), serve(), start(fetch(), "fetch"))


async def thread_lock():
    lock = threading.Lock() if is_broken else contextlib.nullcontext()

    async def update():
        with lock:  # at: thread_lock
            await asyncio.sleep(0)

    await asyncio.gather(start(update(), "first"), start(update(), "second"))


async def back_pressure():
    """Healthy: a full queue, and a lock with waiters, behind a thread that takes its time."""
    rows, lock = asyncio.Queue(1), asyncio.Lock()

    async def consume():
        while True:
            async with lock:
                await asyncio.to_thread(time.sleep, await rows.get())

    consumers = [start(consume(), name) for name in ("first", "second")]
    while consumers:
        await rows.put(3600)


async def standing_by():
    """Healthy: it waits for Ctrl-C, and a task that failed has nothing to do with that."""

    async def fail():
        raise ValueError("no cache")

    tasks = [start(fail(), "warm-up")]
    await asyncio.Event().wait()
    return tasks


async def main():
    asyncio.get_running_loop().call_soon(os.write, 1, b"ready\n")
    await asyncio.sleep(0)
    kept = await globals()[case]()
    await serve()
    return kept


if os.getenv("LOOP") == "uvloop":
    import uvloop

    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
asyncio.run(main())
