"""Finds the threads that wait in OpenSHMEM."""

from ..interface import CallReader, Runtime


def _call_reader() -> CallReader:
    from .reader import ShmemReader

    return ShmemReader()


SHMEM = Runtime("shmem", call_reader=_call_reader)
