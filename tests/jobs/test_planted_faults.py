"""Real jobs with planted faults, through today's collector, on each library.

tests/unit/analysis/test_planted_captures.py has hundreds more, as recorded captures.
"""

import pytest

from hangscope import diagnose
from support.mpis import INTEL_ABI, INTEL_NEW, INTEL_OLD, MPICH4, MPICH5, OPENMPI4, OPENMPI5
from support.planted.programs import planted_program
from support.planted.recording import record_program
from support.planted.statements import calls_made, value_of, variables_of
from support.planted.yardstick import capture_of, score
from support.tools import HANGSCOPE, require_x86

STRIPPED, WITH_SOURCE = ("-O2", "-s"), ("-g", "-O0")


@pytest.mark.parametrize(
    ("mpi", "language", "flags", "fault"),
    [
        (OPENMPI4, "mpi", WITH_SOURCE, ("crossing", "crossed")),
        (OPENMPI5, "mpi4py", (), ("nonblocking", "communicator")),
        (MPICH4, "mpi", STRIPPED, ("nonblocking", "blocking form")),
        (MPICH5, "c", WITH_SOURCE, ("farm", "lost result")),
        (INTEL_ABI, "c", STRIPPED, ("between_groups", "tag")),
        (INTEL_OLD, "mpi4py", (), ("gatherv", "count")),
        (INTEL_NEW, "c", STRIPPED, ("master", "communicator")),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_planted_fault_is_named(mpi, language, flags, fault):
    require_x86()
    program = planted_program(1, language, fault, sizes=(4,))
    record = record_program(program, mpi, flags, HANGSCOPE)
    diagnosis = diagnose(capture_of(record))
    assert score(record, diagnosis).is_right, str(score(record, diagnosis))
    assert list(wrong_values(program, diagnosis)) == []


def wrong_values(program, diagnosis):
    """Yield the messages that nobody can have sent, and the collectives that nobody started."""
    sends, started = set(), set()
    statements = [statement for phase in program.phases for statement in phase]
    for rank in range(program.size):
        for bad in {0, int(rank in program.culprits)}:
            given = variables_of(rank, program.size) | {"bad": bad, "place": rank ^ 1}
            for call, variables in calls_made(statements, given):
                started.add((rank, f"MPI_{call.name}"))
                if "send" in call.name.lower():
                    data, *envelope = call.arguments
                    sends.add((rank, *(value_of(w, variables) for w in envelope), 4 * data.count))
    for entry in diagnosis.ranks:
        found = [(m.peer, entry.rank, m.tag, m.size) for m in entry.arrived or ()]
        for request in (entry.call and entry.call.requests) or ():
            if request.kind == "send":
                found.append((entry.rank, request.peer, request.tag, request.size))
            if request.name and (entry.rank, request.name) not in started:
                yield f"rank {entry.rank} started no {request.name}"
        for message in found:
            pairs = (zip(message, send, strict=True) for send in sends)
            if not any(all(read in (None, true) for read, true in pair) for pair in pairs):
                yield f"nobody sent {message}"
