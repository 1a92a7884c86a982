"""The aarch64 package on cross-compiled code, which unicorn runs on any host."""

import math
import struct

import drgn
import pytest
import unicorn
from unicorn import arm64_const

from hangscope.collectors.arch.aarch64 import AARCH64, convention
from hangscope.collectors.arch.analysis import ENTRY_SP, Argument
from hangscope.collectors.progress.fingerprints import return_slot_of
from hangscope.collectors.stacks import unwind
from hangscope.collectors.stacks.arguments import UNCHANGED, Arguments, analyses_of
from hangscope.collectors.stacks.unwind import RawFrame
from hangscope.collectors.target.emulator import Emulator, UnsupportedInstructionError
from hangscope.collectors.target.interface import Snapshot
from hangscope.collectors.words import from_bytes, to_unsigned
from support.arm import BASE, PID, SIZE, THREAD_POINTER, ArmProcess

BUILDS = ["-O0", "-O2", "-Os", "-O2 -mbranch-protection=standard -fno-omit-frame-pointer"]
KEEPERS = ["keeps", "jumps", "switches", "has_large_frame", "allocates"]
VALUES = (107, 1 << 40, -3, 42, -(1 << 33), 66, 77, 1 << 35, 97, -1010)
SIZES = (4, 8, 4, 4, 8, 4, 4, 8, 4, 8)
WEIGHTS = (1, 2, 3, 5, 7, 11, 13, 17, 19, 23)
STACK, STACK_BYTES = 0x7000_0000, 1 << 18
TOP = STACK + STACK_BYTES - 256


@pytest.fixture(scope="module", params=BUILDS)
def process(request):
    return ArmProcess(*request.param.split())


def steps(process, name):
    """The registers and the stack before each instruction of a call with VALUES."""
    emulation, seen = AARCH64.emulation(), []
    cpu = emulation.new_cpu()
    emulation.hook_syscalls(cpu, lambda: None)
    cpu.mem_map(BASE, SIZE)
    cpu.mem_map(STACK, STACK_BYTES)
    cpu.mem_write(BASE, bytes(process.memory))
    words = [to_unsigned(value) for value in VALUES]
    emulation.prepare_stack(cpu, TOP, STACK, words[8:])
    for register, word in zip(emulation.arguments, words, strict=False):
        cpu.reg_write(register, word)
    numbers = {n: getattr(arm64_const, f"UC_ARM64_REG_{n.upper()}") for n in AARCH64.registers}

    def record(*_):
        registers = {name: cpu.reg_read(number) for name, number in numbers.items()}
        stack = bytes(cpu.mem_read(registers["sp"], TOP + 256 - registers["sp"]))
        seen.append(Snapshot(registers, registers["sp"], stack, None))

    cpu.hook_add(unicorn.UC_HOOK_CODE, record)
    cpu.emu_start(process.symbols[name], STACK, count=5000)
    return seen


def frame_of(space, snapshot, pc, exact=False):
    return RawFrame(space.common(pc), exact, space.images[0], snapshot.registers)


def last_call(process, name):
    """The registers on entry to the last call of `progress` are those of its caller's frame."""
    entries = (s for s in steps(process, name) if s.registers["pc"] == process.symbols["progress"])
    *_, snapshot = entries
    return snapshot, frame_of(process.space, snapshot, snapshot.registers["x30"])


@pytest.mark.parametrize("name", [*KEEPERS, "changes_its_own"])
def test_all_that_data_flow_claims_is_true_at_every_instruction(process, name):
    space, entry = process.space, process.address_of(name)
    flow = analyses_of(space).decoder.flow(entry, True, math.inf)
    truth = {ENTRY_SP: TOP, None: 0} | {Argument(at): value for at, value in enumerate(VALUES)}
    inside = [s for s in steps(process, name) if space.function_at(_pc(space, s)) == entry]
    assert inside
    for snapshot in inside:
        assert flow.reaches(_pc(space, snapshot), exact=True)
        for place, value in flow.state_at(_pc(space, snapshot), exact=True)[0].items():
            if isinstance(place, str):
                held = snapshot.registers[place]
            elif place[0] == ENTRY_SP and (data := snapshot.copied(TOP + place[1], value.width)):
                held = from_bytes(data)
            else:
                continue
            if value.base in truth:
                claimed = space.real(truth[value.base] + value.offset)
                assert to_unsigned(held - claimed, value.width) == 0, (place, value)


def _pc(space, snapshot):
    return space.common(snapshot.registers["pc"])


@pytest.mark.parametrize("name", KEEPERS)
def test_the_arguments_of_a_blocked_call_are_read(process, name):
    snapshot, frame = last_call(process, name)
    frames = [frame, RawFrame(STACK, False, None, {"sp": TOP})]
    analyses, entry = analyses_of(process.space), process.address_of(name)
    arguments = Arguments(analyses, snapshot, frames, 1, entry, UNCHANGED, lambda _: False)
    assert tuple(arguments.get(at, size) for at, size in enumerate(SIZES)) == VALUES


def test_a_call_is_followed_through_its_stub(process):
    space, progress = process.space, process.address_of("progress")
    _, frame = last_call(process, "keeps")
    assert space.called_address(frame.pc) == progress and space.called_slot(frame.pc)
    assert frame.pc in analyses_of(space).decoder.calls_in_loops(frame.pc, 192)[0]
    for pc in (snapshot.registers["pc"] for snapshot in steps(process, "keeps")):
        assert convention.is_in_stub(space, pc) == (pc in process.stubs)


def test_no_caller_is_lost_in_a_stub(process, monkeypatch):
    monkeypatch.setattr(unwind, "HOST", AARCH64)
    monkeypatch.setattr(drgn, "host_platform", drgn.Platform(drgn.Architecture.AARCH64))
    space, unwinder = process.space, unwind.Unwinder()
    for snapshot in steps(process, "keeps"):
        frames = unwinder.unwind(space, snapshot)
        assert space.function_at(frames[-1].pc) == process.address_of("keeps")


def test_the_return_address_is_found_in_the_frame_record(process, monkeypatch):
    space = process.space
    snapshot, frame = last_call(process, "keeps")
    monkeypatch.setattr(process, "read", snapshot.copied)
    slot = return_slot_of(space, frame, RawFrame(STACK, False, None, {"sp": TOP}))
    assert slot == (snapshot.registers["x29"] + 8, struct.pack("Q", STACK))
    assert not return_slot_of(space, frame, RawFrame(STACK + 4, False, None, {"sp": TOP}))


def test_the_emulator_runs_a_librarys_functions_on_a_copy(process):
    address, emulation = process.address_of, AARCH64.emulation()
    emulator = Emulator(process.space, PID, {}, 60)
    total = sum(weight * value for weight, value in zip(WEIGHTS, VALUES, strict=True))
    assert emulator.call(address("jumps"), *VALUES) == to_unsigned(total)
    assert emulator.call(address("counts")) == to_unsigned(total + 1)
    assert emulator.call(address("identity")) == THREAD_POINTER
    assert process.space.word(address("sink")) == 0
    with pytest.raises(UnsupportedInstructionError):
        emulator.call(address("traps"))

    patches = {
        address("padding"): emulation.return_fresh_id,
        address("counts"): emulation.jump(address("counts"), address("identity")),
    }
    patched = Emulator(process.space, PID, patches, 60)
    ids = {patched.call(address("padding")) for _ in range(3)}
    assert len(ids) == 3 and {found >> 32 for found in ids} == {1 << 31}
    assert patched.call(address("counts")) == THREAD_POINTER
    patched.skip_function(address("keeps"))
    assert patched.call(address("jumps"), *VALUES) == 0
