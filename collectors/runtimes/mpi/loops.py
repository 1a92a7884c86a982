"""Small loops that poll. One that also sleeps is hardly ever caught inside MPI."""

from hangscope.model.mpi_names import POLLING, mpi_function

from ...arch.x86_64.instructions import Code
from ...stacks.symbols import binary_of
from ...stacks.unwind import RawFrame, called_address

MAX_LOOP_BYTES = 192
MAX_CALLS = 4
MAX_FRAMES = 6


def polled_in_loop(code: Code, frames: list[RawFrame]) -> str | None:
    """The MPI_Test or MPI_Iprobe in the smallest loop around the program's innermost frame."""
    space = code.space
    own = (f for f in frames[:MAX_FRAMES] if f.image and not binary_of(space, f.image).is_runtime)
    frame = next(own, None)
    if not frame:
        return None
    near = [at for at in code.sweep(frame.pc - 1)[0] if abs(at - frame.pc) <= MAX_LOOP_BYTES]
    instructions = [found for at in sorted(near) if (found := code.at(at))]
    loops = [
        (target, jump.end)
        for jump in instructions
        if jump.mnemonic.startswith("j") and isinstance(target := jump.operands[0], int)
        if jump.end - MAX_LOOP_BYTES <= target <= frame.pc <= jump.end
    ]
    for start, end in sorted(loops, key=lambda loop: loop[1] - loop[0]):
        calls = [i for i in instructions if i.mnemonic == "call" and start < i.end <= end]
        for call in calls if len(calls) <= MAX_CALLS else ():
            callee = called_address(space, call.end) or 0
            image = space.image_at(callee)
            symbol = binary_of(space, image).symbol_at(callee) if image else None
            if symbol and mpi_function(symbol.name) in POLLING:
                return mpi_function(symbol.name)
    return None
