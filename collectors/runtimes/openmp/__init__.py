"""Finds the threads that wait in an OpenMP runtime: GNU's, LLVM's or Intel's."""

from ..interface import CallReader, Runtime


def _call_reader() -> CallReader:
    from .reader import OpenMpReader

    return OpenMpReader()


OPENMP = Runtime("openmp", call_reader=_call_reader)
