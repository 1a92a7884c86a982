"""The emulator's AVX, against the CPU that runs the tests."""

import ctypes
import itertools
import os
import random
import re
import struct
import threading
from pathlib import Path

import pytest

from hangscope.collectors.arch.x86_64.avx.decoding import (
    FLAG_OPERATIONS,
    MASK_OPERATIONS,
    OPERATIONS,
)
from hangscope.collectors.runtimes.libc import Libc
from hangscope.collectors.target.address_space import AddressSpace
from hangscope.collectors.target.emulator import (
    EmulationError,
    Emulator,
    OutOfStepsError,
    UnsupportedInstructionError,
)
from hangscope.collectors.target.live import LiveProcess
from support.tools import require_tools, require_x86, run

LEVELS = {
    "avx2": ("avx2", "bmi2", "fma"),
    "avx512": ("avx2", "bmi2", "fma", "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512vbmi"),
}
SIZES = ("byte", "word", "dword", "qword", "xmmword", "ymmword", "zmmword")
MEMORY = [f"{size} ptr [rdi + 2 * r8 + 64]" for size in SIZES]
BROADCASTS = [f"{size} bcst [rdi + 8]" for size in ("dword", "qword")]
STATE_BYTES = 640
LEFT_TO_UNICORN = [
    *(f"{name} xmm1, xmm2" for name in ("vucomisd", "vcomiss")),
    *(f"{name} eax, xmm2" for name in ("vpmovmskb", "vmovmskps", "vmovmskpd", "vcvttsd2si")),
    *(f"{name} rax, rcx, rax" for name in ("andn", "shlx", "shrx", "sarx", "pdep", "pext")),
    "mov rdx, rcx; mulx rax, rcx, rax",
    *(f"{name} eax, ecx" for name in ("blsr", "blsmsk", "lzcnt", "tzcnt", "popcnt")),
    "and ecx, 31; bzhi eax, eax, ecx",
    "blsi eax, ecx; clc",  # unicorn gives it the wrong carry
    "rorx eax, ecx, 7",
]


def require_cpu(level):
    require_x86()
    require_tools("gcc")
    if not set(LEVELS[level]) <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip(f"this CPU lacks {level}")


def loaded(folder, functions):
    """A library in this process, with these bodies as its functions f0, f1 and so on."""
    lines = [f".globl f{index}; f{index}: {body}; ret" for index, body in enumerate(functions)]
    (folder / "code.s").write_text("\n".join([".intel_syntax noprefix", *lines, ""]))
    done = run(["gcc", "-shared", "-Wl,-z,noexecstack", "code.s", "-o", "code.so"], cwd=folder)
    assert done.returncode == 0, done.stderr
    dlopen = ctypes.CDLL(None).dlopen  # ctypes itself would bind every function at once
    dlopen.restype, path = ctypes.c_void_p, folder / "code.so"
    library = ctypes.CDLL(path, handle=dlopen(bytes(path), os.RTLD_LAZY))
    return [library[f"f{index}"] for index in range(len(functions))]


def emulator_of_this_process(seconds=120):
    return Emulator(AddressSpace(LiveProcess(os.getpid())), threading.get_native_id(), {}, seconds)


def address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def operand_lists():
    def vectors(number):
        return [f"{kind}mm{number}" for kind in "xyz"]

    sources = [*vectors(3), "xmm1", "xmm17", "ecx", "rcx", "k2", *MEMORY]
    targets = [*vectors(1), "ymm17", "eax", "rax", "k1"]
    yield from itertools.product(targets, sources)
    yield from itertools.product(MEMORY, [*vectors(3), "k2"])
    yield from itertools.product([*targets, *MEMORY], vectors(3), ("1", "3", "0x9e"))
    yield from itertools.product(vectors(1), MEMORY, ("5",))
    for target, first in zip(vectors(1), vectors(2), strict=True):
        yield from itertools.product([target], [first], sources)
        yield from itertools.product([target], [first], sources, ("1", "0x13", "0x9e"))
        second = first.replace("2", "3")
        yield target, first, target, second
        for masked in (f"{target}{{k2}}", f"{target}{{k2}}{{z}}", "k1{k2}", "k1"):
            yield from ((masked, first), (masked, "ecx"), (masked, first, second))
        yield from ((f"{memory}{{k2}}", first) for memory in MEMORY)
        yield from itertools.product([f"{target}{{k2}}"], MEMORY)
        yield from itertools.product([target, "k1"], [first], [*BROADCASTS, *MEMORY])
    yield from itertools.product(["k1"], ["k2"], ["k1", "3", "70"])


def gathers(level):
    """A shift makes their indexes small."""
    kinds = "xyz" if level == "avx512" else "xy"
    for index, element, to, by in itertools.product("dq", "dq", kinds, kinds):
        shift = f"vpsrl{index} {by}mm3, {by}mm3, {28 if index == 'd' else 60}"
        gather, memory = f"{shift}; vpgather{index}{element} {to}mm1", f"[rdi + 4 * {by}mm3 + 8]"
        yield f"{gather}{{k2}}, {memory}" if level == "avx512" else f"{gather}, {memory}, {to}mm2"


def valid_forms(folder, level):
    """Each implemented instruction, with each list of operands that the assembler accepts."""
    lists = [", ".join(operands) for operands in operand_lists()]
    if level != "avx512":  # the assembler would take these registers for variables
        lists = [operands for operands in lists if not re.search(r"zmm|mm17|k\d|bcst", operands)]
    names = OPERATIONS | MASK_OPERATIONS | FLAG_OPERATIONS
    forms = [f"{name} {operands}" for name in names for operands in lists]
    forms += gathers(level)
    (folder / "forms.s").write_text("\n".join([".intel_syntax noprefix", *forms, ""]))
    features = "+".join(("generic64", *LEVELS[level]))
    errors = run(["as", f"-march={features}", "forms.s", "-o", "forms.o"], cwd=folder).stderr
    refused = {int(line) for line in re.findall(r"^forms\.s:(\d+):", errors, re.MULTILINE)}
    return [form for line, form in enumerate(forms, 2) if line not in refused]


def between_load_and_store(form, level):
    """The registers come from the buffer in rdi and go back to it. Its start is for operands."""
    move, kind = ("vmovdqu64", "zmm") if level == "avx512" else ("vmovdqu", "ymm")
    places = [(move, f"{kind}{number}") for number in (1, 2, 3)] + [("mov", "rax"), ("mov", "rcx")]
    if level == "avx512":
        places += [(move, "zmm17"), ("kmovq", "k1"), ("kmovq", "k2")]
    rows = [(*place, f"[rdi + {128 + 64 * index}]") for index, place in enumerate(places)]
    loads = [f"{verb} {register}, {memory}" for verb, register, memory in rows]
    stores = [f"{verb} {memory}, {register}" for verb, register, memory in rows]
    flags = "setb [rdi + 126]; setz [rdi + 127]; sets [rdi + 125]"
    return "; ".join(["xor r8, r8; sub r8, 32", *loads, form, flags, *stores, "vzeroupper"])


def mnemonics(form):
    return tuple(instruction.split()[0] for instruction in form.split(";"))


def states(seeded):
    """Reals of either size, and small integers, of which many are equal."""
    singles = [seeded.uniform(-1000, 1000) for _ in range(STATE_BYTES // 4)]
    yield struct.pack(f"{len(singles)}f", *singles)
    yield struct.pack(f"{STATE_BYTES // 8}d", *singles[: STATE_BYTES // 8])
    yield b"".join(struct.pack("q", seeded.choice((1, 2, 5))) for _ in range(STATE_BYTES // 8))


@pytest.mark.parametrize("level", LEVELS)
def test_each_instruction_does_what_the_cpu_does(level, tmp_path):
    require_cpu(level)
    forms = [*valid_forms(tmp_path, level), "vzeroupper", *LEFT_TO_UNICORN]
    functions = loaded(tmp_path, [between_load_and_store(form, level) for form in forms])
    emulator, seeded = emulator_of_this_process(), random.Random(0)
    in_copy, room = emulator.allocate(STATE_BYTES), ctypes.create_string_buffer(STATE_BYTES + 64)
    in_process = ctypes.addressof(room) + -ctypes.addressof(room) % 64
    right, wrong = set(), set()
    for form, function in zip(forms, functions, strict=True):
        for state in states(seeded):
            ctypes.memmove(in_process, state, STATE_BYTES)
            function(ctypes.c_void_p(in_process))
            emulator.write(in_copy, state)
            try:
                emulator.call(address(function), in_copy)
            except UnsupportedInstructionError:
                continue
            same = emulator.read(in_copy, STATE_BYTES) == ctypes.string_at(in_process, STATE_BYTES)
            (right if same else wrong).add(form)
    assert not wrong, "\n".join(sorted(wrong))
    assert not set(map(mnemonics, forms)) - set(map(mnemonics, right))


@pytest.mark.parametrize(
    "form",
    ["vaesenc xmm1, xmm2, xmm3", "vpslld xmm1{k1}, xmm2, 3", "vaddsd xmm1, xmm2, xmm3, {rz-sae}"],
)
def test_an_instruction_that_is_not_implemented_is_refused(form, tmp_path):
    require_cpu("avx2")
    (function,) = loaded(tmp_path, [f"vmovq xmm2, [rsp]; {form}"])
    with pytest.raises(UnsupportedInstructionError):
        emulator_of_this_process().call(address(function))


def test_wide_moves_are_watched_and_can_be_stopped_at(tmp_path):
    require_cpu("avx2")
    (copy,) = loaded(tmp_path, ["vmovdqu ymm0, [rdi]; vmovdqu [rdi + 32], ymm0; mov eax, 7"])
    emulator, writes = emulator_of_this_process(), []
    data = emulator.allocate(64)
    with emulator.watching(lambda at, size: writes.append((at - data, size)), writes=True):
        assert emulator.call(address(copy), data) == 7
    assert writes == [(32, 8), (40, 8), (48, 8), (56, 8)]
    with emulator.watching(lambda *_: emulator.stop()):
        assert emulator.call(address(copy), data) is None
    with pytest.raises(EmulationError, match="nothing is mapped"):
        emulator.call(address(copy), 8)


def test_an_endless_loop_of_them_ends_with_its_steps_or_its_time(tmp_path):
    require_cpu("avx2")
    (loop,) = loaded(tmp_path, ["1: vpxor xmm0, xmm0, xmm0; jmp 1b"])
    with pytest.raises(OutOfStepsError):
        emulator_of_this_process().call(address(loop), steps=1000)
    with pytest.raises(EmulationError, match="out of time"):
        emulator_of_this_process(seconds=0.5).call(address(loop), steps=10**9)


def test_faults_of_earlier_calls_do_not_get_in_their_way(tmp_path):
    require_cpu("avx2")
    divide, add = loaded(
        tmp_path, ["div rdi", "vmovq xmm1, rdi; vpaddq xmm0, xmm1, xmm1; vmovq rax, xmm0"]
    )
    emulator = emulator_of_this_process()
    for _ in range(3):
        with pytest.raises(EmulationError, match="UC_ERR_EXCEPTION"):
            emulator.call(address(divide), 0)
    assert emulator.call(address(add), 21) == 42


def test_functions_are_bound_in_the_copy_with_their_arguments_intact(tmp_path):
    require_cpu("avx2")
    calls = "; ".join(f"call {name}@plt" for name in ("getppid", "getuid", "getgid"))
    body = f"push rax; vmovq xmm1, rdi; {calls}; vpaddq xmm0, xmm1, xmm1; vmovq rax, xmm0; pop rcx"
    (function,) = loaded(tmp_path, [body])
    space, tid = AddressSpace(LiveProcess(os.getpid())), threading.get_native_id()
    assert Libc(space, tid, 60).emulator(space, tid, 60, {}).call(address(function), 21) == 42
