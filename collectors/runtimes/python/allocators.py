"""Prepares the copy of a running interpreter, so that it can allocate memory safely.

Its pages are copied at different moments, and what changes fastest is the bookkeeping of free
memory. So the copy is made to forget all the memory that it could reuse.
"""

from collections.abc import Callable

from ...target.emulator import Emulator

Call = Callable[..., int]  # runs a function of the interpreter, by its name

RAW, MEMORY, OBJECTS = 0, 1, 2  # PyMemAllocatorDomain
MAX_REUSED_TUPLE = 20


def forget_free_memory(copy: Emulator, call: Call) -> None:
    """Send all allocations of the copy to its malloc, which must have been replaced already."""
    raw, empty_key = copy.allocate(64), copy.allocate(1)
    call("PyMem_GetAllocator", RAW, raw)
    for domain in (MEMORY, OBJECTS):
        call("PyMem_SetAllocator", domain, raw)

    def filled_dict() -> int:
        made = call("PyDict_New")
        call("PyDict_SetItemString", made, empty_key, call("PyLong_FromLong", 0))
        return made

    for size in range(1, MAX_REUSED_TUPLE + 1):
        _empty_free_list(copy, call, call("PyTuple_New", size))
    _empty_free_list(copy, call, call("PyList_New", 0))
    _empty_free_list(copy, call, call("PyFloat_FromDouble"))
    _empty_free_list(copy, call, call("PySlice_New", 0, 0, 0))
    _empty_free_list(copy, call, filled_dict())


def _empty_free_list(copy: Emulator, call: Call, instance: int) -> None:
    """Empty the free list of an object's type, which is found by freeing the object."""
    writes: list[tuple[int, int]] = []
    with copy.watching(lambda address, size: writes.append((address, size)), writes=True):
        call("Py_DecRef", instance)
    heads = [at for at, size in writes if size == 8 and copy.word(at) == instance]
    for address, size in writes:
        is_count = size == 4 and any(abs(address - head) < 2048 for head in heads)
        if is_count or address in heads:
            copy.write(address, bytes(size))
