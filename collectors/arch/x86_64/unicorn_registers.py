"""unicorn's numbers for the registers."""

from functools import cache

from unicorn import x86_const


@cache
def register(name: str) -> int:
    return int(getattr(x86_const, f"UC_X86_REG_{name.upper()}"))
