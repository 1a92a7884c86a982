"""A malloc for the emulator, which hands out fresh memory and never takes any back."""

import struct

_RETURN = "c3"
_ALLOCATE = (
    "48b9 {counter} 488b01"  # mov rcx, counter; mov rax, [rcx]
    "488d54381f 4883e2f0 488911"  # lea rdx, [rax + rdi + 31]; and rdx, -16; mov [rcx], rdx
)
_MULTIPLY = "480faffe"  # imul rdi, rsi
_SWAP = "4887f7"  # xchg rdi, rsi
# The old size is not known, so it copies as much as the new block holds.
_COPY_OLD = (
    "4885f6 7408"  # test rsi, rsi; jz to the end
    "4889f9 4889c7 f3a4"  # mov rcx, rdi; mov rdi, rax; rep movsb
)


def allocator_code(counter: int) -> dict[str, bytes]:
    """Return the machine code of each function of a minimal allocator.

    The word at `counter` holds the address of zeroed memory that is still free."""
    allocate = _ALLOCATE.format(counter=struct.pack("Q", counter).hex())
    bodies = {
        "malloc": allocate,
        "calloc": _MULTIPLY + allocate,
        "realloc": _SWAP + allocate + _COPY_OLD,
        "free": "",
    }
    return {name: bytes.fromhex(body + _RETURN) for name, body in bodies.items()}
