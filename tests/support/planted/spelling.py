"""Spelling a program in C, Fortran or Python, in one of several styles."""

import re

from support.planted.statements import (
    ANY,
    COMMUNICATORS,
    LARGE,
    Call,
    Complete,
    Counts,
    Data,
    If,
    RawC,
    Repeat,
    Varying,
)

SUFFIXES = {"c": ".c", "mpi": ".f90", "mpi4py": ".py"}


def source(program):
    return {"c": _C, "mpi": _Fortran, "mpi4py": _Python}[program.language](program).source()


class _C:
    datatype, status, statuses = "MPI_INT", "MPI_STATUS_IGNORE", "MPI_STATUSES_IGNORE"
    announcement, end = 'puts("ready"); fflush(stdout);', ";"

    def __init__(self, program):
        self.program, self.size = program, program.size
        self.slot = LARGE * program.size  # integers in one buffer, which has room for every rank
        self.slots = max(4, program.size)
        self.definitions = []  # of the functions and macros that the style needs

    def source(self):
        program, size, body = self.program, self.size, "\n".join(self.body())
        definitions = "\n".join(dict.fromkeys(self.definitions))
        used = set(re.findall(r"\w+", body + definitions))
        loop = f"for (step = 0; step < {program.steps} + zero; step++)" * (program.steps > 1)
        setup = {
            "ring": "MPI_Cart_create(world, 1, &size, &periodic, 0, &ring);",
            "row": "MPI_Comm_split(world, rank % 2, 0, &row);",
            "inter": "MPI_Comm_split(world, rank % 2, 0, &half);"
            "MPI_Intercomm_create(half, 0, world, 1 - rank % 2, 1, &inter);",
            "window": "MPI_Win_allocate(64, 4, MPI_INFO_NULL, world, &base, &window);",
        }
        for at in range(3):
            colour = f"rank == {at} || rank == {(at + 1) % 3}"
            setup[f"pair{at}"] = f"MPI_Comm_split(world, {colour}, 0, &pair{at});"
        is_faulty = " || ".join(f"rank == {rank}" for rank in program.culprits)
        text = f"""#include <mpi.h>
            #include <omp.h>
            #include <stdio.h>
            int buffer[{self.slots * self.slot}], sends[{size}], receives[{size}], starts[{size}];
            MPI_Comm {", ".join(COMMUNICATORS)}, half; MPI_Request requests[{self.slots}];
            MPI_Win window; MPI_Group everyone; omp_lock_t locks[2]; volatile double sum;
            {definitions}
            int main(int argc, char **argv) {{
            int rank, step = 0, zero = argc - 1, size = {size}, periodic = 1, *base;
            omp_init_lock(&locks[0]); omp_init_lock(&locks[1]);
            MPI_Init(&argc, &argv); world = MPI_COMM_WORLD; MPI_Comm_rank(world, &rank);
            {self.neighbours()}
            for (int i = 0; i < size; i++) starts[i] = i * {LARGE};
            for (int i = 0; i < {self.slots}; i++) requests[i] = MPI_REQUEST_NULL;
            MPI_Comm_dup(world, &twin); MPI_Comm_group(world, &everyone);
            {" ".join(code for name, code in setup.items() if name in used)}
            {loop} {{
            int bad = ({is_faulty}) && step == {program.bad_step};
            {body}
            }}
            puts("ready to finish"); fflush(stdout);
            {"MPI_Win_free(&window);" * ("window" in used)}
            MPI_Finalize();
            }}
            """
        return re.sub(r"(?m)^ +", "", text)

    def neighbours(self):
        size = self.size
        return (
            f"int left = (rank + {size - 1}) % {size}, right = (rank + 1) % {size};\n"
            f"int across = (rank + 2) % {size}, partner = rank ^ 1, place = rank / 2;"
        )

    def body(self):
        for number, phase in enumerate(self.program.phases):
            yield self.announcement
            lines = list(self.block(phase))
            if self.program.style == "functions":
                yield self.function(f"phase{number}", lines)
            else:
                yield from lines

    def function(self, name, lines):
        """Define a function with these lines, and return the statement that calls it."""
        header = f"static void {name}(int rank, int bad) {{"
        self.definitions.append("\n".join([header, self.neighbours(), *lines, "}"]))
        return f"{name}(rank, bad);"

    def block(self, statements):
        for statement in statements:
            yield from getattr(self, type(statement).__name__.lower() + "_lines")(statement)

    def condition(self, text):
        if not self.program.tests_rank:
            return text
        (rank,) = self.program.culprits
        return {"bad == 1": f"rank == {rank}", "bad == 0": f"rank != {rank}"}.get(text, text)

    def if_lines(self, statement: If):
        head = f"if ({self.condition(statement.condition)})"
        if self.program.style == "macros" and "bad" in statement.condition:
            name = "IF_SPECIAL" if statement.condition == "bad == 1" else "IF_USUAL"
            self.definitions.append(f"#define {name} {head}")
            head = name
        yield f"{head} {{"
        yield from self.block(statement.then)
        if statement.otherwise:
            yield "} else {"
            yield from self.block(statement.otherwise)
        yield "}"

    def repeat_lines(self, statement: Repeat):
        yield f"for (int turn = 0; turn < {statement.times}; turn++) {{"
        yield from self.block(statement.body)
        yield "}"

    def compute_lines(self, statement):
        yield "for (long i = 0; sum >= 0; i++) sum += i * 0.5;"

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
        yield f"for (int done = 0; !done;) MPI_Test({request}, &done, MPI_STATUS_IGNORE);"

    def words(self, argument):
        if isinstance(argument, Data):
            start = self.address("buffer", argument.slot * self.slot)
            return [start] if argument.bare else [start, argument.count, self.datatype]
        if isinstance(argument, Varying):
            start = self.address("buffer", argument.slot * self.slot)
            return [start, argument.counts, "starts", self.datatype]
        return ["MPI_SUM" if argument == "sum" else argument]

    def element(self, array, index):
        return f"{array}[{index}]"

    def address(self, array, index):
        return f"&{self.element(array, index)}"

    def invocation(self, name, *words):
        arguments = ", ".join(map(str, words))
        if self.program.style == "macros":
            self.definitions.append("#define CHECK(call) do { if (call) perror(#call); } while (0)")
            return f"CHECK(MPI_{name}({arguments}));"
        if self.program.style == "wrappers":
            declared = ", ".join(f"{self.type_of(word)} a{at}" for at, word in enumerate(words))
            passed = ", ".join(f"a{at}" for at in range(len(words)))
            header = f"static void do_{name.lower()}({declared}) {{"
            self.definitions.append(f"{header}\nMPI_{name}({passed});\n}}")
            return f"do_{name.lower()}({arguments});"
        return f"MPI_{name}({arguments});"

    def type_of(self, word):
        if word in COMMUNICATORS:
            return "MPI_Comm"
        if re.match("&|MPI_STATUS|requests|sends|receives|starts", str(word)):
            return "void *"
        return {"MPI_INT": "MPI_Datatype", "MPI_SUM": "MPI_Op"}.get(word, "int")


class _Fortran(_C):
    datatype, end = "MPI_INTEGER", ""
    announcement = 'print *, "ready"\nflush(6)'

    def source(self):
        program, size, body = self.program, self.size, "\n".join(self.body())
        definitions = "\n".join(self.definitions)
        used = set(re.findall(r"\w+", body + definitions))
        is_faulty = " .or. &\n".join(f"rank == {rank}" for rank in program.culprits)
        body = f"bad = merge(1, 0, ({is_faulty}) .and. step == {program.bad_step})\n{body}"
        if program.steps > 1:
            body = f"do step = 0, {program.steps - 1} + command_argument_count()\n{body}\nend do"
        setup = {
            "ring": f"call MPI_Cart_create(world, 1, [{size}], [.true.], .false., ring, error)",
            "row": "call MPI_Comm_split(world, mod(rank, 2), 0, row, error)",
            "inter": "call MPI_Comm_split(world, mod(rank, 2), 0, half, error)\n"
            "call MPI_Intercomm_create(half, 0, world, 1 - mod(rank, 2), 1, inter, error)",
        }
        for at in range(3):
            colour = f"merge(1, 0, rank == {at} .or. rank == {(at + 1) % 3})"
            setup[f"pair{at}"] = f"call MPI_Comm_split(world, {colour}, 0, pair{at}, error)"
        made = "\n".join(code for name, code in setup.items() if name in used)
        text = f"""program planted
            use mpi
            implicit none
            integer, save :: buffer({self.slots * self.slot})
            integer, save :: sends({size}), receives({size}), starts({size}), requests({self.slots})
            integer :: rank, left, right, across, partner, place, step, turn, bad, error
            integer :: {", ".join(COMMUNICATORS)}, half
            logical :: done
            real(8), volatile :: total = 0
            call MPI_Init(error)
            world = MPI_COMM_WORLD
            call MPI_Comm_rank(world, rank, error)
            left = mod(rank + {size - 1}, {size}); right = mod(rank + 1, {size})
            across = mod(rank + 2, {size}); partner = ieor(rank, 1); place = rank / 2; step = 0
            starts = [(turn * {LARGE}, turn = 0, {size - 1})]; requests = MPI_REQUEST_NULL
            call MPI_Comm_dup(world, twin, error)
            {made}
            {body}
            print *, "ready to finish"
            flush(6)
            call MPI_Finalize(error)
            contains
            {definitions}
            end program
            """
        return re.sub(r"(?m)^ +", "", text)

    def function(self, name, lines):
        self.definitions.append("\n".join([f"subroutine {name}()", *lines, "end subroutine"]))
        return f"call {name}()"

    def if_lines(self, statement):
        yield f"if ({self.condition(statement.condition).replace('!=', '/=')}) then"
        yield from self.block(statement.then)
        if statement.otherwise:
            yield "else"
            yield from self.block(statement.otherwise)
        yield "end if"

    def repeat_lines(self, statement):
        yield from (f"do turn = 0, {statement.times} - 1", *self.block(statement.body), "end do")

    def compute_lines(self, statement):
        yield from ("do while (total >= 0)", "total = total + 0.5", "end do")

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

    def source(self):
        program, size, body = self.program, self.size, "\n".join(_indented(self.body()))
        used = set(re.findall(r"\w+", " ".join([body, *self.definitions])))
        setup = {
            "ring": f"world.Create_cart([{size}], [True])",
            "row": "world.Split(rank % 2)",
            "inter": "world.Split(rank % 2).Create_intercomm(0, world, 1 - rank % 2, 1)",
        } | {f"pair{at}": f"world.Split(rank in ({at}, {(at + 1) % 3}))" for at in range(3)}
        lines = [
            "from mmap import mmap",
            "from mpi4py import MPI",
            "world = MPI.COMM_WORLD",
            "rank = world.rank",
            f"left, right, across = (rank - 1) % {size}, (rank + 1) % {size}, (rank + 2) % {size}",
            "partner, place = rank ^ 1, rank // 2",
            f"buffer = memoryview(mmap(-1, {4 * self.slots * self.slot}, flags=2)).cast('i')",
            f"sends, receives = [0] * {size}, [0] * {size}",
            f"starts = list(range(0, {self.slot}, {LARGE}))",
            f"requests = [MPI.Request() for _ in range({self.slots})]",
            "twin = world.Dup()",
            *(f"{name} = {code}" for name, code in setup.items() if name in used),
            *self.definitions,
            f"for step in range({program.steps}):",
            f"    bad = int(rank in {program.culprits} and step == {program.bad_step})",
            body,
            'print("ready to finish", flush=True)',
        ]
        return "\n".join([*lines, ""])

    def function(self, name, lines):
        self.definitions.append("\n".join([f"def {name}(bad):", *_indented(lines)]))
        return f"{name}(bad)"

    def if_lines(self, statement):
        yield f"if {self.condition(statement.condition)}:"
        yield from _indented(self.block(statement.then))
        if statement.otherwise:
            yield from ("else:", *_indented(self.block(statement.otherwise)))

    def repeat_lines(self, statement):
        yield from (
            f"for turn in range({statement.times}):",
            *_indented(self.block(statement.body)),
        )

    def compute_lines(self, statement):
        yield from ("total = 0", "while total >= 0:", "    total += 1")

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
        if isinstance(argument, Data):
            return f"[buffer[{argument.slot * self.slot}:], {argument.count}, MPI.INT]"
        if isinstance(argument, Varying):
            return f"[buffer[{argument.slot * self.slot}:], ({argument.counts}, starts), MPI.INT]"
        return {"sum": "MPI.SUM", ANY: "MPI.ANY_SOURCE"}.get(argument, str(argument))


def _indented(lines):
    return [f"    {line}" for line in lines]
