"""Runs a process's own interpreter in the emulator, on a copy of its memory.

It knows its own objects in every version. Whatever a question changes, it changes in the copy.
"""

import ast
import marshal
from collections.abc import Callable
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import TypeVar

import msgspec

from ...stacks.symbols import binary_of
from ...target.address_space import LIBC, AddressSpace, Image
from ...target.emulator import LARGE_CHUNK, EmulationError, Emulator
from ...words import to_bytes
from ..libc import Libc
from .allocators import forget_free_memory

Answer = TypeVar("Answer")

SECONDS = 8
MAX_ANSWER_BYTES = 32 << 20
HEAP_BYTES = 64 << 20  # for a malloc of our own, since the copy of libc's may be locked or torn
FILE_NAME = "<hangscope>"
PY_FILE_INPUT = 257
NEWEST_MARSHAL_VERSION = 99  # an interpreter writes the newest that it has, up to this
OPTIMIZE = 2  # which leaves out docstrings
GIL_LOCKED_OFFSET = -16  # from the GIL's condition variable, in struct _gil_runtime_state
# The vDSO's clock is not copied, and no other thread runs that could signal a condition.
_DOING_NOTHING = (
    "clock_gettime",
    "pthread_cond_wait",
    "pthread_cond_timedwait",
    "pthread_cond_signal",
    "pthread_cond_broadcast",
)

_libcs: dict[int, Libc] = {}  # by the common address of the library, as is the next
_compiled: dict[tuple[int, Path], bytes] = {}


class Interpreter:
    """The copy of one interpreter. After a method raises EmulationError, it is of no more use."""

    def __init__(self, space: AddressSpace, tid: int, skipped: list[int], is_running: bool) -> None:
        """Start the copy as thread `tid`. The functions at the `skipped` addresses return 0."""
        if not space.architecture.emulation:
            raise EmulationError(f"{space.architecture.name} is not emulated")
        self.space, self._image = space, _interpreter_image(space)
        skipped = [
            *skipped,
            *(at for name in _DOING_NOTHING for at in addresses(space, name, LIBC)),
        ]
        patches = _libc_patches(space, tid)
        patches |= dict.fromkeys(skipped, space.architecture.emulation().return_zero)
        self.emulator = Emulator(space, tid, patches, SECONDS, LARGE_CHUNK)
        heap = self.emulator.allocate(HEAP_BYTES)
        self.emulator.write(heap, (heap + 16).to_bytes(8, "little"))
        allocator_code = space.architecture.emulation().allocator_code
        for name, code in allocator_code(heap).items() if allocator_code else ():
            for address in addresses(space, name, LIBC):
                self.emulator.write(space.real(address), code)
        self._has_gil = False
        self.on_mutex: Callable[[int], None] | None = None  # told of each mutex that is locked
        for address in addresses(space, "pthread_cond_timedwait", LIBC):
            self.emulator.intercept(address, self._free_gil)
        for address in addresses(space, "pthread_mutex_lock", LIBC):
            self.emulator.intercept(address, self._report_mutex)
        self._call("PyGILState_Ensure")
        self._has_gil = True
        if binary_of(space, self._image).symbols_named("PyGC_Disable"):
            self._call("PyGC_Disable")
        if is_running and allocator_code:
            forget_free_memory(self.emulator, self._call)
        self._scope = self._object("PyDict_New")
        builtins = self._object("PyImport_AddModule", self._text("builtins"))
        self._call("PyDict_SetItemString", self._scope, self._text("__builtins__"), builtins)

    def load(self, module: Path) -> None:
        """Define the functions of a source file in the copy. It is compiled once a node."""
        key = self._image.common, module
        if key not in _compiled:
            # The loader also reads from the zip file of a collector that was sent.
            source = __loader__.get_data(str(module))  # type: ignore[name-defined]
            _compiled[key] = self._compile(source.decode())
        data = _compiled[key]
        code = self._object("PyMarshal_ReadObjectFromString", self._bytes(data), len(data))
        self._object("PyEval_EvalCode", code, self._scope, self._scope)

    def ask(self, function: str, kind: type[Answer], *objects: int) -> Answer:
        """Call a loaded function, which returns literals, with the objects at these addresses."""
        text = self._object("PyObject_ASCII", self._result(function, objects))
        literal = self._content(self._object("PyUnicode_AsASCIIString", text))
        try:
            return msgspec.convert(ast.literal_eval(literal.decode()), kind)
        except (ValueError, SyntaxError, msgspec.ValidationError) as error:
            raise EmulationError(f"{function} gave an answer of another form: {error}") from None

    def new_bytes(self, data: bytes) -> int:
        """Returns the address of a new object, to pass to a question."""
        return self._object("PyBytes_FromStringAndSize", self._bytes(data), len(data))

    def ask_for_bytes(self, function: str) -> bytes:
        return self._content(self._result(function, ()))

    def _compile(self, source: str) -> bytes:
        """Return marshalled code. Our own interpreter is quicker, if it has the same bytecode."""
        if to_bytes(self._call("PyImport_GetMagicNumber"), len(MAGIC_NUMBER)) == MAGIC_NUMBER:
            ours = compile(source, FILE_NAME, "exec", dont_inherit=True, optimize=OPTIMIZE)
            return marshal.dumps(ours)
        text, name = self._text(source), self._text(FILE_NAME)
        code = self._object("Py_CompileStringExFlags", text, name, PY_FILE_INPUT, 0, OPTIMIZE)
        marshalled = self._object("PyMarshal_WriteObjectToString", code, NEWEST_MARSHAL_VERSION)
        return self._content(marshalled)

    def _result(self, function: str, objects: tuple[int, ...]) -> int:
        callee = self._object("PyDict_GetItemString", self._scope, self._text(function))
        return self._object("PyObject_CallFunctionObjArgs", callee, *objects, 0)

    def _call(self, function: str, *arguments: int) -> int:
        symbols = binary_of(self.space, self._image).symbols_named(function)
        if not symbols:
            raise EmulationError(f"the interpreter has no {function}")
        return self.emulator.call_until_deadline(symbols[0].address, *arguments) or 0

    def _object(self, function: str, *arguments: int) -> int:
        """Call a function that returns NULL for an exception, and raise that as EmulationError."""
        if found := self._call(function, *arguments):
            return found
        raised = self.emulator.allocate(24)  # its type, value and traceback
        self._call("PyErr_Fetch", raised, raised + 8, raised + 16)
        text = self._call("PyObject_ASCII", self.emulator.word(raised + 8))
        encoded = text and self._call("PyUnicode_AsASCIIString", text)
        reason = self._content(encoded).decode()[:200] if encoded else "no reason"
        raise EmulationError(f"{function} failed: {reason}")

    def _content(self, bytes_object: int) -> bytes:
        size = self._call("PyBytes_Size", bytes_object)
        if size > MAX_ANSWER_BYTES:
            raise EmulationError("the answer is too long")
        return self.emulator.read(self._call("PyBytes_AsString", bytes_object), size)

    def _bytes(self, data: bytes) -> int:
        return self.emulator.allocate(len(data), data)

    def _text(self, text: str) -> int:
        return self._bytes(text.encode() + b"\0")

    def _free_gil(self, condition: int) -> None:
        """Release the GIL in the copy, where its holder does not run and would never do so."""
        locked = condition + GIL_LOCKED_OFFSET
        if not self._has_gil and self.emulator.word(locked, 4) == 1:
            self.emulator.write(locked, bytes(4))

    def _report_mutex(self, mutex: int) -> None:
        if self.on_mutex:
            self.on_mutex(mutex)


def addresses(space: AddressSpace, function: str, libraries: tuple[str, ...]) -> list[int]:
    """Return a function's addresses in the libraries whose names begin with one of these."""
    binaries = (binary_of(space, image) for image in space.images_named(*libraries))
    return [symbol.address for binary in binaries for symbol in binary.symbols_named(function)]


def _interpreter_image(space: AddressSpace) -> Image:
    """Return the file with the interpreter. An extension may have loaded a second, unused one."""
    for image in (space.executable, *space.images_named("python3", "libpython3")):
        if binary_of(space, image).symbols_named("PyGILState_Ensure"):
            return image
    raise EmulationError("the interpreter's functions were not found")


def _libc_patches(space: AddressSpace, tid: int) -> dict[int, bytes]:
    key = next((image.common for image in space.images_named(*LIBC)), 0)
    if key not in _libcs:
        _libcs[key] = Libc(space, tid, SECONDS)
    # The interpreter tells its threads apart by this function's result.
    kept = addresses(space, "pthread_self", LIBC)
    return {at: code for at, code in _libcs[key].patches.items() if at not in kept}
