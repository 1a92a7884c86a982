"""Choosing a program, and spelling it in C, Fortran or Python."""

import random
from dataclasses import dataclass

from support.planted.phases import FAULTS, ONLY_IN_C, SIGNATURES, groups
from support.planted.statements import (
    COMMUNICATORS,
    RANKS,
    SLOT,
    Call,
    Complete,
    Counts,
    Data,
    If,
    RawC,
    Varying,
)

SUFFIXES = {"c": ".c", "mpi": ".f90", "mpi4py": ".py"}


@dataclass
class Program:
    label: str
    phases: list  # of lists of statements, all inside one loop
    steps: int
    culprit: int
    bad_step: int
    signatures: tuple
    peers: tuple


def planted_program(seed, language, only=None):
    """A few correct phases, one of which has a fault. `only` is that phase's name and its fault."""
    rng = random.Random(seed)
    usable = [phase for phase in FAULTS if language == "c" or phase not in ONLY_IN_C]
    choices = [(phase, fault) for phase in usable for fault in FAULTS[phase]]
    phase, fault = rng.choice([c for c in choices if only in (None, (c[0].__name__, c[1]))])
    culprit = 0 if phase is groups else rng.randrange(RANKS)
    # Only a rank that would have sent first can wrongly receive first, and the other way round.
    culprit = {"receive first": culprit & ~1, "send first": culprit | 1}.get(fault, culprit)
    faulty = phase(rng, fault, culprit)
    before = [rng.choice(usable)(rng, None, culprit).statements for _ in range(rng.randrange(3))]
    ending = rng.choice(
        ([], [[Call("Barrier")]], [rng.choice(usable)(rng, None, culprit).statements])
    )
    steps = rng.choice((1, 1, 3))
    label = f"{phase.__name__}: {fault}"
    phases = [*before, faulty.statements, *ending]
    bad_step = rng.randrange(steps)
    signatures = SIGNATURES[fault] + faulty.also
    return Program(label, phases, steps, culprit, bad_step, signatures, faulty.peers)


def source(program, language):
    return {"c": _C, "mpi": _Fortran, "mpi4py": _Python}[language]().source(program)


class _C:
    datatype, status, statuses = "MPI_INT", "MPI_STATUS_IGNORE", "MPI_STATUSES_IGNORE"

    def source(self, program):
        body = "\n".join(self.body(program))
        window = "MPI_Win_allocate(64, 4, MPI_INFO_NULL, world, &base, &window);" * (
            "window" in body
        )
        loop = f"for (step = 0; step < {program.steps} + zero; step++)" * (program.steps > 1)
        pairs = (
            f"MPI_Comm_split(world, rank == {at} || rank == {(at + 1) % 3}, 0, &pair{at});"
            for at in range(3)
        )
        return f"""#include <mpi.h>
            #include <omp.h>
            #include <stdio.h>
            int buffer[{4 * SLOT}], sends[{RANKS}], receives[{RANKS}], starts[{RANKS}];
            int main(int argc, char **argv) {{
            int rank, step = 0, zero = argc - 1, done, size = {RANKS}, periodic = 1, *base;
            MPI_Comm {", ".join(COMMUNICATORS)}, half; MPI_Request requests[4];
            MPI_Win window; MPI_Group everyone; omp_lock_t locks[2];
            omp_init_lock(&locks[0]); omp_init_lock(&locks[1]);
            MPI_Init(&argc, &argv); world = MPI_COMM_WORLD; MPI_Comm_rank(world, &rank);
            int left = (rank + 3) % 4, right = (rank + 1) % 4, across = (rank + 2) % 4;
            int partner = rank ^ 1, place = rank / 2;
            for (int i = 0; i < 4; i++) starts[i] = i * {SLOT // RANKS};
            for (int i = 0; i < 4; i++) requests[i] = MPI_REQUEST_NULL;
            MPI_Comm_dup(world, &twin); MPI_Comm_group(world, &everyone);
            {"MPI_Cart_create(world, 1, &size, &periodic, 0, &ring);" * ("ring" in body)}
            {"".join(pairs) * ("pair0" in body)}
            {"MPI_Comm_split(world, rank % 2, 0, &half);" * ("inter" in body)}
            {"MPI_Intercomm_create(half, 0, world, 1 - rank % 2, 1, &inter);" * ("inter" in body)}
            {window}
            {loop} {{
            int bad = rank == {program.culprit} && step == {program.bad_step};
            {body}
            }}
            puts("ready to finish"); fflush(stdout);
            {"MPI_Win_free(&window);" * bool(window)}
            MPI_Finalize();
            }}
            """

    def body(self, program):
        for phase in program.phases:
            yield self.announcement
            yield from self.block(phase)

    announcement = 'puts("ready"); fflush(stdout);'

    def block(self, statements):
        for statement in statements:
            yield from getattr(self, type(statement).__name__.lower() + "_lines")(statement)

    def if_lines(self, statement: If):
        yield f"if ({statement.condition}) {{"
        yield from self.block(statement.then)
        yield "} else {"
        yield from self.block(statement.otherwise)
        yield "}"

    def rawc_lines(self, statement: RawC):
        yield statement.code

    def counts_lines(self, statement: Counts):
        for name in ("sends", "receives"):
            for at, count in enumerate(getattr(statement, name)):
                yield f"{self.element(name, at)} = {count}{self.end}"

    def call_lines(self, call: Call):
        words = [word for argument in call.arguments for word in self.words(argument)]
        words.append(call.on)
        if call.request is not None:
            words.append(self.address("requests", call.request))
        yield self.invocation(call.name, *words, *[self.status] * (call.name == "Recv"))

    def complete_lines(self, statement: Complete):
        first = self.address("requests", 0)
        if statement.how == "Start":
            for at in range(statement.count):
                yield self.invocation("Start", self.address("requests", at))
        elif statement.how == "Waitall":
            yield self.invocation("Waitall", statement.count, "requests", self.statuses)
        elif statement.how == "Wait":
            yield self.invocation("Wait", first, self.status)
        else:
            yield from self.test_loop(first)

    def test_loop(self, request):
        yield f"for (done = 0; !done;) MPI_Test({request}, &done, MPI_STATUS_IGNORE);"

    def words(self, argument):
        if isinstance(argument, Data):
            start = self.address("buffer", argument.slot * SLOT)
            return [start] if argument.bare else [start, argument.count, self.datatype]
        if isinstance(argument, Varying):
            start = self.address("buffer", argument.slot * SLOT)
            return [start, argument.counts, "starts", self.datatype]
        return ["MPI_SUM" if argument == "sum" else argument]

    end = ";"

    def element(self, array, index):
        return f"{array}[{index}]"

    def address(self, array, index):
        return f"&{self.element(array, index)}"

    def invocation(self, name, *words):
        return f"MPI_{name}({', '.join(map(str, words))});"


class _Fortran(_C):
    datatype, end = "MPI_INTEGER", ""
    announcement = 'print *, "ready"\nflush(6)'

    def source(self, program):
        body = "\n".join(self.body(program))
        if program.steps > 1:
            body = (
                f"do step = 0, {program.steps - 1} + command_argument_count()\nBAD\n{body}\nend do"
            )
        body = (body if program.steps > 1 else f"BAD\n{body}").replace(
            "BAD", f"bad = merge(1, 0, rank == {program.culprit} .and. step == {program.bad_step})"
        )
        pairs = (
            f"call MPI_Comm_split(world, merge(1, 0, rank == {at} .or. rank == {(at + 1) % 3}), "
            f"0, pair{at}, error)\n"
            for at in range(3)
        )
        inter = "call MPI_Comm_split(world, mod(rank, 2), 0, half, error)\n"
        inter += "call MPI_Intercomm_create(half, 0, world, 1 - mod(rank, 2), 1, inter, error)"
        ring = "call MPI_Cart_create(world, 1, [4], [.true.], .false., ring, error)"
        return f"""program planted
            use mpi
            implicit none
            integer, save :: buffer({4 * SLOT}), sends(4), receives(4), starts(4)
            integer :: rank, left, right, across, partner, place, step, bad, error, requests(4)
            integer :: {", ".join(COMMUNICATORS)}, half
            logical :: done
            call MPI_Init(error)
            world = MPI_COMM_WORLD
            call MPI_Comm_rank(world, rank, error)
            left = mod(rank + 3, 4); right = mod(rank + 1, 4); across = mod(rank + 2, 4)
            partner = ieor(rank, 1); place = rank / 2; step = 0
            starts = [0, 1, 2, 3] * {SLOT // RANKS}; requests = MPI_REQUEST_NULL
            call MPI_Comm_dup(world, twin, error)
            {ring * ("ring" in body)}
            {"".join(pairs) * ("pair0" in body)}
            {inter * ("inter" in body)}
            {body}
            print *, "ready to finish"
            flush(6)
            call MPI_Finalize(error)
            end program
            """

    def if_lines(self, statement):
        yield f"if ({statement.condition}) then"
        yield from self.block(statement.then)
        yield "else"
        yield from self.block(statement.otherwise)
        yield "end if"

    def test_loop(self, request):
        yield from ("done = .false.", "do while (.not. done)")
        yield from (self.invocation("Test", request, "done", self.status), "end do")

    def element(self, array, index):
        return f"{array}({index + 1})"

    address = element

    def invocation(self, name, *words):
        return f"call MPI_{name}(" + ", &\n".join(map(str, (*words, "error"))) + ")"


class _Python(_C):
    end, announcement = "", 'print("ready", flush=True)'

    def source(self, program):
        body = "\n".join(f"    {line}" for line in self.body(program))
        pairs = (f"pair{at} = world.Split(rank in ({at}, {(at + 1) % 3}))" for at in range(3))
        inter = "inter = world.Split(rank % 2).Create_intercomm(0, world, 1 - rank % 2, 1)"
        lines = [
            "from array import array",
            "from mpi4py import MPI",
            "world = MPI.COMM_WORLD",
            "rank = world.rank",
            "left, right, across = (rank + 3) % 4, (rank + 1) % 4, (rank + 2) % 4",
            "partner, place = rank ^ 1, rank // 2",
            f"buffer = memoryview(array('i', bytes({16 * SLOT})))",
            f"sends, receives, starts = [0] * 4, [0] * 4, list(range(0, {SLOT}, {SLOT // RANKS}))",
            "requests = [MPI.Request() for _ in range(4)]",
            "twin = world.Dup()",
            "ring = world.Create_cart([4], [True])" * ("ring" in body),
            "\n".join(pairs) * ("pair0" in body),
            inter * ("inter" in body),
            f"for step in range({program.steps}):",
            f"    bad = int(rank == {program.culprit} and step == {program.bad_step})",
            body,
            'print("ready to finish", flush=True)',
        ]
        return "\n".join([*lines, ""])

    def if_lines(self, statement):
        for head, block in (
            (f"if {statement.condition}:", statement.then),
            ("else:", statement.otherwise),
        ):
            yield head
            yield from (f"    {line}" for line in [*self.block(block)] or ["pass"])

    def call_lines(self, call):
        text = f"{call.on}.{call.name}({', '.join(map(self.word, call.arguments))})"
        yield text if call.request is None else f"requests[{call.request}] = {text}"

    def complete_lines(self, statement):
        yield {
            "Start": f"MPI.Prequest.Startall(requests[:{statement.count}])",
            "Waitall": f"MPI.Request.Waitall(requests[:{statement.count}])",
            "Wait": "requests[0].Wait()",
            "Test": "while not requests[0].Test(): pass",
        }[statement.how]

    def word(self, argument):
        if isinstance(argument, Data | Varying):
            counts = (
                argument.count if isinstance(argument, Data) else f"({argument.counts}, starts)"
            )
            return f"[buffer[{argument.slot * SLOT}:], {counts}, MPI.INT]"
        return "MPI.SUM" if argument == "sum" else str(argument)
