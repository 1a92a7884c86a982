"""What all the records are made of."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hangscope.model.privacy import (
    CodePath,
    Symbol,
)

MAX_RANKS = 1 << 22
Rank = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
Index = Annotated[int, Meta(ge=0)]
RankOrAny = Rank | Literal["any"]


class Record(Struct, omit_defaults=True, gc=False):
    pass


class Value(Struct, omit_defaults=True, gc=False, frozen=True):
    pass


class Frame(Value, frozen=True):
    """One frame of a stack. A native one has a module and an offset, and a Python one neither."""

    function: Symbol | None = None
    file: CodePath | None = None
    line: int | None = None
    module: CodePath | None = None
    offset: int | None = None
    interrupted: bool = False  # by a signal, whose handler is the frames before this one


Stack = tuple[Frame, ...]  # innermost first
