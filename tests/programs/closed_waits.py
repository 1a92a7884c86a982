"""Deadlocks between processes and between tasks, each of which is certain: closed_waits.py WAY."""

import asyncio
import multiprocessing
import sys

forking = multiprocessing.get_context("fork")


def started(target, *arguments):
    process = forking.Process(target=target, args=arguments)
    process.start()
    return process


def join_before_drain():
    results = forking.Queue()
    started(results.put, bytes(1 << 20)).join()


def missing_sentinel():
    tasks = forking.Queue()
    started(tasks.get).join()


def both_receive():
    ours, theirs = forking.Pipe()
    started(theirs.recv)
    ours.recv()


def barrier_one_short():
    barrier = forking.Barrier(3)
    started(barrier.wait)
    barrier.wait()


def lock_order():
    def update(first, second):
        with first:
            both_hold.wait()
            with second:
                pass

    index, store, both_hold = forking.Lock(), forking.Lock(), forking.Barrier(2)
    for worker in [started(update, index, store), started(update, store, index)]:
        worker.join()


def task_lock_order():
    async def update(first, second):
        async with first:
            await asyncio.sleep(0)
            async with second:
                pass

    async def main():
        index, store = asyncio.Lock(), asyncio.Lock()
        await asyncio.gather(update(index, store), update(store, index))

    asyncio.run(main())


print("ready", flush=True)
globals()[sys.argv[1]]()
