"""A random program as C, C++, Fortran or Python."""

from support.random_programs import COLLECTIVES, LARGE, WAITS

LANGUAGES = {
    "c": ".c",
    "c++": ".cpp",
    "mpif.h": ".f90",
    "mpi": ".f90",
    "mpi_f08": ".f90",
    "mpi4py": ".py",
}
BUFFER = 8 * LARGE


class Dialect:
    """The C bindings. The others differ in spelling."""

    comment, datatype, status, statuses = (
        "//",
        "MPI_INT",
        "MPI_STATUS_IGNORE",
        "MPI_STATUSES_IGNORE",
    )

    def __init__(self, indirect):
        self.indirect = indirect

    def number(self, value, wildcard=""):
        if value == "any":
            return wildcard
        # `zero` is not known until the program runs.
        return f"({value} + zero)" if self.indirect else str(value)

    def communicator(self, index):
        return f"comms[{index}]" if index else "MPI_COMM_WORLD"

    def buffer(self, index):
        return f"buffer + {index * LARGE}"

    def request(self, index):
        return f"&requests[{index}]"

    def out(self, name):
        return f"&{name}"

    def call(self, name, *arguments):
        return f"MPI_{name}({', '.join(map(str, arguments))});"

    def envelope(self, message):
        return self.number(message.peer, "MPI_ANY_SOURCE"), self.number(message.tag, "MPI_ANY_TAG")

    def data(self, index, count):
        return self.buffer(index), self.number(count), self.datatype

    def statements(self, plan):
        if plan.call in WAITS:
            return self.waits(plan)
        on = self.communicator(plan.communicator)
        if plan.call in COLLECTIVES:
            root = () if plan.root is None else (self.number(plan.root),)
            both = (*self.data(0, plan.count), *self.data(1, plan.count))
            reduced = (self.buffer(0), *self.data(1, plan.count), "MPI_SUM")
            shapes = {"Barrier": (), "Bcast": both[:3], "Reduce": reduced, "Allreduce": reduced}
            return [self.call(plan.call, *shapes.get(plan.call, both), *root, on)]
        halves = [
            (*self.data(at, m.count), *self.envelope(m)) for at, m in enumerate(plan.messages)
        ]
        if plan.call in ("Probe", "Sendrecv_replace"):
            halves[-1] = halves[-1][3:]
        status = () if plan.call in ("Send", "Ssend") else (self.status,)
        return [self.call(plan.call, *(word for half in halves for word in half), on, *status)]

    def waits(self, plan):
        lines = []
        for at, message in enumerate(plan.messages):
            on = self.communicator(message.communicator)
            lines.append(
                self.call(
                    message.post,
                    *self.data(at, message.count),
                    *self.envelope(message),
                    on,
                    self.request(at),
                )
            )
            lines += [self.call("Start", self.request(at))] * message.persistent
        array = self.number(len(plan.messages)), "requests"
        arguments = {
            "Wait": (self.request(0), self.status),
            "Waitall": (*array, self.statuses),
            "Waitany": (*array, self.out("found"), self.status),
            "Waitsome": (*array, self.out("found"), "indices", self.statuses),
        }
        return [*lines, self.call(plan.call, *arguments[plan.call])]


class Fortran(Dialect):
    datatype = "MPI_INTEGER"

    def communicator(self, index):
        return f"comms({index})" if index else "MPI_COMM_WORLD"

    def buffer(self, index):
        return f"buffer({index * LARGE + 1})"

    def request(self, index):
        return f"requests({index + 1})"

    def out(self, name):
        return name

    def call(self, name, *arguments):
        return f"call MPI_{name}(" + ", &\n".join(map(str, (*arguments, "error"))) + ")"


def source(program, language):
    if language == "mpi4py":
        return _python(program)
    return _c(program) if language in ("c", "c++") else _fortran(program, language)


def _splits(program):
    for index in range(1, len(program.members)):
        pairs = [program.split_arguments(index, rank) for rank in range(program.ranks)]
        yield index, *(", ".join(str(pair[at]) for pair in pairs) for at in (0, 1))


def _c(program):
    lines = [
        "#include <mpi.h>",
        "#include <stdio.h>",
        f"int buffer[{BUFFER}];",
        "MPI_Comm comms[64];",
    ]
    for rank, plan in enumerate(program.plans):
        lines += [f"__attribute__((noinline)) void part{rank}(int zero) {{"]
        lines += ["static MPI_Request requests[8]; static int found, indices[8];"]
        # With nothing after it, the compiler makes the call a tail jump.
        lines += [*Dialect(plan.indirect).statements(plan), 'puts("returned");' * (rank % 2), "}"]
    lines += ["int main(int argc, char **argv) {", "int rank;", "MPI_Init(&argc, &argv);"]
    lines += ["MPI_Comm_rank(MPI_COMM_WORLD, &rank);"]
    for index, colours, keys in _splits(program):
        lines += [f"{{ int colour[] = {{{colours}}}, key[] = {{{keys}}};"]
        lines += [f"MPI_Comm_split(MPI_COMM_WORLD, colour[rank], key[rank], &comms[{index}]);"]
        lines += [f'MPI_Comm_set_name(comms[{index}], "comm{index}"); }}']
    lines += ["MPI_Barrier(MPI_COMM_WORLD);", 'puts("ready"); fflush(stdout);', "switch (rank) {"]
    lines += [f"case {rank}: part{rank}(argc - 1); break;" for rank in range(program.ranks)]
    return "\n".join([*lines, "}", "MPI_Finalize();", "return 0;", "}", ""])


def _fortran(program, binding):
    modern = binding == "mpi_f08"
    lines = ["program random", f"use {binding}" * (binding != "mpif.h"), "implicit none"]
    lines += ["include 'mpif.h'" * (binding == "mpif.h")]
    lines += [f"{'type(MPI_Comm)' if modern else 'integer'} :: comms(64)"]
    lines += [f"{'type(MPI_Request)' if modern else 'integer'} :: requests(8)"]
    lines += [
        f"integer :: buffer({BUFFER}), rank, zero, error, found, indices(8)",
        "integer :: colour(0:63), key(0:63)",
    ]
    lines += ["zero = command_argument_count()", "call MPI_Init(error)"]
    lines += ["call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)"]
    for index, colours, keys in _splits(program):
        lines += [
            f"colour(0:{program.ranks - 1}) = [{colours}]",
            f"key(0:{program.ranks - 1}) = [{keys}]",
        ]
        lines += [
            f"call MPI_Comm_split(MPI_COMM_WORLD, colour(rank), key(rank), comms({index}), error)"
        ]
        lines += [f'call MPI_Comm_set_name(comms({index}), "comm{index}", error)']
    lines += [
        "call MPI_Barrier(MPI_COMM_WORLD, error)",
        'print *, "ready"',
        "flush(6)",
        "select case (rank)",
    ]
    for rank, plan in enumerate(program.plans):
        lines += [f"case ({rank})", *Fortran(plan.indirect).statements(plan)]
    return "\n".join([*lines, "end select", "call MPI_Finalize(error)", "end program", ""])


def _python(program):
    lines = [
        "import numpy",
        "from mpi4py import MPI",
        "comms = [MPI.COMM_WORLD]",
        "rank = comms[0].rank",
    ]
    lines += ["def data(count): return numpy.zeros(count, 'i')"]
    for index, colours, keys in _splits(program):
        lines += [f"comms.append(comms[0].Split([{colours}][rank], [{keys}][rank]))"]
        lines += [f"comms[-1].Set_name('comm{index}')"]
    lines += ["comms[0].Barrier()", "print('ready', flush=True)"]
    for rank, plan in enumerate(program.plans):
        size = len(program.group(plan.communicator, rank))
        lines += [
            f"if rank == {rank}:",
            *(f"    {line}" for line in _python_statements(plan, size)),
        ]
    return "\n".join([*lines, ""])


def _python_statements(plan, size):
    def envelope(message):
        peer = "MPI.ANY_SOURCE" if message.peer == "any" else message.peer
        return f"{peer}, {'MPI.ANY_TAG' if message.tag == 'any' else message.tag}"

    if plan.call in WAITS:
        yield "requests = []"
        for message in plan.messages:
            post = f"comms[{message.communicator}].{message.post}"
            yield f"requests.append({post}(data({message.count}), {envelope(message)}))"
            yield "requests[-1].Start()" * message.persistent
        yield "requests[0].Wait()" if plan.call == "Wait" else f"MPI.Request.{plan.call}(requests)"
        return
    one, each = f"data({plan.count})", f"data({plan.count * size})"
    shapes = {"Barrier": [], "Bcast": [one], "Gather": [one, each], "Scatter": ["None", one]}
    shapes |= {"Reduce": [one, one, "MPI.SUM"], "Allreduce": [one, one], "Allgather": [one, each]}
    shapes |= {"Alltoall": [each, each]}
    arguments = shapes.get(plan.call, []) + [str(plan.root)] * (plan.root is not None)
    for at, message in enumerate(plan.messages):
        has_buffer = plan.call != "Probe" and not (at and plan.call == "Sendrecv_replace")
        arguments += [f"data({message.count})"] * has_buffer + [envelope(message)]
    yield f"comms[{plan.communicator}].{plan.call}({', '.join(arguments)})"
