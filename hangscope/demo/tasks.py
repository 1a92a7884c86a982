"""Two asyncio tasks that take two locks in opposite orders. Its argument is the pid of the demo."""

import asyncio
import ctypes
import sys
from pathlib import Path

PR_SET_PTRACER = 0x59616D61


async def save(index: asyncio.Lock, store: asyncio.Lock) -> None:
    async with store:
        await asyncio.sleep(0)
        async with index:
            print("saved")


async def search(index: asyncio.Lock, store: asyncio.Lock) -> None:
    async with index:
        await asyncio.sleep(0)
        Path("ready-0").touch()
        async with store:
            print("found")


async def main() -> None:
    index, store = asyncio.Lock(), asyncio.Lock()
    async with asyncio.TaskGroup() as group:
        group.create_task(save(index, store), name="save")
        group.create_task(search(index, store), name="search")


if __name__ == "__main__":
    # Where Yama's scope is 1, this lets the demo command and its collector attach.
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(int(sys.argv[1])), 0, 0, 0)
    asyncio.run(main())
