"""What a thread's machine code can call, beyond where the thread is now."""

import re

from hangscope.model.capture import Frame
from hangscope.model.frames.user_code import is_system

from ..arch.analysis import ENTRY_SP, Loaded, Value
from ..target.address_space import AddressSpace, Image
from ..target.elf import imports_of
from .arguments import Analyses, analyses_of
from .symbols import symbol_at
from .unwind import RawFrame

MAX_FUNCTIONS = 32
MAX_LOOP_BYTES, MAX_PATH_BYTES = 256, 1024
# Functions of the C and C++ libraries that wake no thread, call nothing back and end no process.
_ONLY_REPORTS = re.compile(
    r"_*(?:(?:u|nano|clock_nano)?sleep|sched_yield|(?:v?f?|v?sn?)printf(?:_chk)?|f?puts|putchar"
    r"|fputc|fwrite|fflush|time|clock_gettime|gettimeofday|getpid|getrusage|strlen|strftime"
    r"|localtime(?:_r)?|ctime(?:_r)?|difftime|errno_location|stack_chk_fail|P?MPI_Wtime)"
    r"|_ZNSo\w+|_ZSt\w*(?:ostream|endl)\w*|_ZNSt6chrono\w+"
)
_READS_FLAG = re.compile(r"f?close|fgets|fgetc|\w*fscanf|strn?cmp")
# The position of the path among each function's arguments.
_LOOKS_AT_FILE = dict.fromkeys(("access", "stat", "stat64", "lstat", "lstat64", "mkdir"), 0)
_LOOKS_AT_FILE |= dict.fromkeys(("open", "open64", "fopen", "fopen64"), 0)
_LOOKS_AT_FILE |= dict.fromkeys(("__xstat", "__xstat64", "faccessat", "openat", "statx"), 1)

_import_names: dict[int, dict[int, str]] = {}  # by an image's common address


def import_names(space: AddressSpace, image: Image) -> dict[int, str]:
    """Returns the name of each function that a file imports, by the common address of its slot."""
    if image.common not in _import_names:
        imports = imports_of(space.read, image.common, image.start)
        _import_names[image.common] = {found.slot: found.name for found in imports}
    return _import_names[image.common]


def only_reports(space: AddressSpace, frames: list[RawFrame]) -> bool:
    """Tells whether all that a thread's functions can ever call is sleeping and printing."""
    analyses = analyses_of(space)
    pending = {space.function_at(frame.pc - 1) for frame in _own_frames(frames)}
    seen: set[int | None] = set()
    while analyses and pending and len(seen) < MAX_FUNCTIONS:
        seen.add(function := pending.pop())
        callees = analyses.decoder.ways_out_of(function) if function else None
        if callees is None:
            return False
        for return_address in callees.calls:
            if name := _imported_name(space, return_address):
                if not _ONLY_REPORTS.fullmatch(name):
                    return False
            else:
                pending.add(space.called_address(return_address))
        pending = (pending | callees.jumps) - seen
    return bool(seen) and not pending


def polled_path(space: AddressSpace, frames: list[RawFrame], is_asleep: bool) -> str | None:
    """Returns the path that a small loop around one of the program's frames keeps looking at.

    A loop that works may look for a file that tells it to stop. So unless the thread is asleep,
    the loop must call nothing else that could be work.
    """
    analyses = analyses_of(space)
    for frame in _own_frames(frames)[:2] if analyses else ():
        assert analyses
        for calls in analyses.decoder.calls_in_loops(frame.pc, MAX_LOOP_BYTES)[:1]:
            names = {at: _imported_name(space, at) or "" for at in calls}
            if not is_asleep and not all(map(_is_part_of_polling, names.values())):
                continue
            for return_address, name in names.items():
                if name in _LOOKS_AT_FILE:
                    outer = frames[frames.index(frame) + 1 :]
                    address = _argument(
                        analyses, frame, outer, return_address, _LOOKS_AT_FILE[name]
                    )
                    text, end, _ = space.read(address or 0, MAX_PATH_BYTES).partition(b"\0")
                    return text.decode(errors="replace") if text and end else None
    return None


def _is_part_of_polling(name: str) -> bool:
    return name in _LOOKS_AT_FILE or any(f.fullmatch(name) for f in (_READS_FLAG, _ONLY_REPORTS))


def _argument(
    analyses: Analyses, frame: RawFrame, outer: list[RawFrame], return_address: int, position: int
) -> int | None:
    """Returns what another call in a frame's function is passed, if that lies in memory now."""
    space, cpu = analyses.space, analyses.space.architecture
    function = space.function_at(frame.pc - 1)
    flow = analyses.flow(function, True) if function else None
    if not flow or not outer or not flow.reaches(return_address, False):
        return None
    entry_sp = outer[0].registers.get(cpu.sp, 0) - (cpu.return_slot_depth or 0)
    now, _ = analyses.state_at(flow, frame.pc, frame.exact)

    def evaluate(value: Value) -> int | None:
        if value.base is None:
            return space.real(value.offset)
        if value.base == ENTRY_SP:
            return entry_sp + value.offset
        for place, held in now.items():
            if held.base == value.base and held.width == 8 and (word := word_in(place)):
                return word - held.offset + value.offset
        source = evaluate(value.base.address) if isinstance(value.base, Loaded) else None
        word = space.word(source) if source else None
        return word + value.offset if word else None

    def word_in(place: object) -> int | None:
        if isinstance(place, tuple):
            return space.word(entry_sp + place[1]) if place[0] == ENTRY_SP else None
        return frame.registers.get(str(place)) if place in cpu.callee_saved else None

    then, _ = analyses.state_at(flow, return_address, False)
    passed = analyses.decoder.passed_arguments(then, is_call=True).get(position)
    return evaluate(passed) if passed else None


def _own_frames(frames: list[RawFrame]) -> list[RawFrame]:
    return [f for f in frames if f.image and not is_system(Frame(module=f.image.path))]


def _imported_name(space: AddressSpace, return_address: int) -> str | None:
    slot = space.called_slot(return_address)
    image = space.image_at(slot) if slot else None
    if not slot or not image:
        return None
    symbol = symbol_at(space, space.called_address(return_address) or 0)
    return import_names(space, image).get(slot) or (symbol.name if symbol else "?")
