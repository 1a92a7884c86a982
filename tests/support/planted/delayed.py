"""Random MPI programs whose one fault strikes 1 to 100,000 collectives before they hang.

Each is a loop of collectives that are alike, so the library matches them whatever their lines.
Some of those are rightly made at different lines by different ranks. In one program of eight that
is all, and the fault is a message that is left out at the end.
"""

import random
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from support.mpis import INTEL_NEW, MPICH4, MPICH5, OPENMPI4, OPENMPI5
from support.planted.recording import portable
from support.recorder import once_hung, recorded_job
from support.tools import wait_until

FAULTS = (
    "extra",
    "extra",
    "skip",
    "skip",
    "two extra",
    "recurring extra",
    "recurring skip",
    "none",
)
# Ranks that share cores take turns slowly, so the long loops are of calls that need no answer.
MAX_ALLREDUCES = 400
_LANGUAGES = {
    "c": {
        "head": """#include <mpi.h>
            #include <stdio.h>
            static double x, y;
            __attribute__((noinline)) static void helper(MPI_Comm comm) {{ {call} x = 0; }}
            int main(void) {{
            int rank;
            MPI_Comm comm = MPI_COMM_WORLD;
            MPI_Init(NULL, NULL);
            MPI_Comm_rank(comm, &rank);""",
        "dup": "MPI_Comm_dup(MPI_COMM_WORLD, &comm);",
        "Allreduce": "MPI_Allreduce(&x, &y, 1, MPI_DOUBLE, MPI_SUM, comm);",
        "Bcast": "MPI_Bcast(&x, 1, MPI_DOUBLE, {root}, comm);",
        "helper": "helper(comm);",
        "send": "MPI_Send(&x, 1, MPI_DOUBLE, {peer}, 1, comm);",
        "receive": "MPI_Recv(&x, 1, MPI_DOUBLE, {peer}, 1, comm, MPI_STATUS_IGNORE);",
        "barrier": "MPI_Barrier(comm);",
        "say": 'puts("looped"); fflush(stdout);',
        "loop": "for (int step = 0; step < {}; step++) {{",
        "if": "if ({}) {{",
        "else": "} else {",
        "end if": "}",
        "end loop": "}",
        "tail": "MPI_Finalize();\n}",
        "words": {"and": "&&", "or": "||"},
    },
    "f90": {
        "head": """subroutine helper(comm)
            use mpi
            integer :: comm, error
            double precision, save :: x, y
            {call}
            end subroutine
            program delayed
            use mpi
            integer :: rank, comm, step, error
            double precision :: x = 0, y
            comm = MPI_COMM_WORLD
            call MPI_Init(error)
            call MPI_Comm_rank(comm, rank, error)""",
        "dup": "call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)",
        "Allreduce": "call MPI_Allreduce(x, y, 1, MPI_DOUBLE_PRECISION, MPI_SUM, comm, error)",
        "Bcast": "call MPI_Bcast(x, 1, MPI_DOUBLE_PRECISION, {root}, comm, error)",
        "helper": "call helper(comm)",
        "send": "call MPI_Send(x, 1, MPI_DOUBLE_PRECISION, {peer}, 1, comm, error)",
        "receive": "call MPI_Recv(x, 1, MPI_REAL8, {peer}, 1, comm, MPI_STATUS_IGNORE, error)",
        "barrier": "call MPI_Barrier(comm, error)",
        "say": "print *, 'looped'; flush(6)",
        "loop": "do step = 0, {} - 1",
        "if": "if ({}) then",
        "else": "else",
        "end if": "end if",
        "end loop": "end do",
        "tail": "call MPI_Finalize(error)\nend program",
        "words": {"and": ".and.", "or": ".or.", "!=": "/="},
    },
    "py": {
        "head": """from array import array
            from mpi4py import MPI
            x, y, comm = array("d", [0]), array("d", [0]), MPI.COMM_WORLD
            def helper(comm): {call}
            rank = comm.rank""",
        "dup": "comm = comm.Dup()",
        "Allreduce": "comm.Allreduce(x, y)",
        "Bcast": "comm.Bcast(x, {root})",
        "helper": "helper(comm)",
        "send": "comm.Send(x, {peer}, 1)",
        "receive": "comm.Recv(x, {peer}, 1)",
        "barrier": "comm.Barrier()",
        "say": "print('looped', flush=True)",
        "loop": "for step in range({}):",
        "if": "if {}:",
        "else": "else:",
        "end if": "",
        "end loop": "",
        "tail": "",
        "words": {},
    },
}


@dataclass
class Source:
    language: str

    def __post_init__(self):
        self.forms, self.lines, self.depth = _LANGUAGES[self.language], [], 0

    def add(self, form, *values, **named):
        """Append a statement, and return the number of its last line."""
        text = self.forms[form].format(*values, **named) if values or named else self.forms[form]
        self.depth -= form in ("else", "end if", "end loop")
        self.lines += ["    " * self.depth + line.strip() for line in text.splitlines()]
        self.depth += form in ("if", "else", "loop")
        return len(self.lines)

    def under(self, condition, *forms, **named):
        """Append statements under a condition, and return the line of the first."""
        words = (self.forms["words"].get(word, word) for word in condition.split())
        self.add("if", " ".join(words))
        first, *_ = [self.add(form, **named) for form in forms]
        self.add("end if")
        return first

    def every(self, period):
        return f"mod(step, {period})" if self.language == "f90" else f"step % {period}"


def delayed_program(seed, language):
    """Return a program's source, and what is true of its fault."""
    rng, source = random.Random(seed), Source(language)
    size, fault, distance = (
        rng.choice((3, 3, 4)),
        rng.choice(FAULTS),
        round(10 ** rng.uniform(0, 5)),
    )
    distance = min(distance, 100) if fault == "none" else distance
    culprit, width = rng.randrange(size), rng.randrange(2, 6)
    name = "Allreduce" if distance <= MAX_ALLREDUCES and rng.random() < 0.8 else "Bcast"
    # Only these faults make a loop of broadcasts hang: too few by its root, or too many by another.
    root = culprit if "skip" in fault else (culprit + 1) % size
    call = source.forms[name].format(root=root)
    source.add("head", call=call)
    if rng.random() < 0.3:
        source.add("dup")
    strikes = rng.randrange(3, 30)
    rounds_after = max(distance // width, 8 * ("recurring" in fault))
    source.add("loop", strikes + rounds_after + 1)
    when = f"step == {strikes}"
    if "recurring" in fault:
        period = max(3, rounds_after // rng.randrange(2, 6))
        when = f"step >= {strikes} and {source.every(period)} == {strikes % period}"
    faulty, forms = rng.randrange(width), rng.choice(([name], ["helper"], [name, "helper"]))
    line = None
    for at in range(width):
        form = rng.choice(forms)
        if at == faulty and "extra" in fault:
            calls = [form] * (1 + (fault == "two extra"))
            line = source.under(f"rank == {culprit} and {when}", *calls, root=root)
        if at == faulty and "skip" in fault:
            opposite = when.replace("==", "!=").replace(">=", "<").replace("and", "or")
            line = source.under(f"rank != {culprit} or {opposite}", form, root=root)
        elif rng.random() < (0.7 if fault == "none" else 0.25):
            chosen = rng.choice((rng.randrange(size), source.every(size)))
            source.add("if", f"rank == {chosen}")
            source.add(form, root=root)
            source.add("else")
            source.add(rng.choice(forms), root=root)
            source.add("end if")
        else:
            source.add(form, root=root)
    source.add("end loop")
    source.add("say")
    if fault == "none":
        waiter = (culprit + 1) % size
        source.under(f"rank == {culprit} and step < 0", "send", peer=waiter)
        source.under(f"rank == {waiter}", "receive", peer=culprit)
        source.add(name, root=waiter)
    if fault == "none" or rng.random() < 0.7:
        source.add("barrier")
    source.add("tail")
    text = "\n".join(source.lines).replace("int step = 0", "step = 0")
    truth = {"size": size, "fault": fault, "culprit": culprit, "line": line, "distance": distance}
    return text.replace("int rank;", "int rank, step;") + "\n", truth


def record_delayed(seed):
    """Run a seed's job under the recorder, and return its capture with the truth about it."""
    rng = random.Random(f"setting {seed}")
    mpi = rng.choice((OPENMPI4,) * 6 + (OPENMPI5, OPENMPI5, MPICH4, MPICH5, INTEL_NEW))
    language = rng.choice(("c", "c", "py", "c" if "mpi" in mpi.lacks else "f90"))
    flags = ("-g", rng.choice(("-O0", "-O2")))
    text, truth = delayed_program(seed, language)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"delayed.{language}")
        path.write_text(text)
        with recorded_job(mpi, path, ranks=truth["size"], flags=flags, ready=0) as job:
            wait_until(lambda: "looped" in job.output(), job.output, seconds=200)
            bundle = once_hung(job)["bundle"]
    with zipfile.ZipFile(bundle) as archive:
        names = (name for name in archive.namelist() if name.endswith((".json", ".jsonl")))
        members = {name: portable(archive.read(name).decode()) for name in names}
    setting = f"{mpi.name} {language} {flags[1]}"
    return truth | {"seed": seed, "setting": setting, "source": text, "members": members}


def judge(record, diagnosis):
    """Return whether a diagnosis names the right rank, and the right line."""
    first = next((finding for finding in diagnosis.findings if not finding.note), None)
    if not first:
        return False, False
    if record["fault"] == "none":  # whose receiver may share the blame
        is_right = first.signature == "message-never-sent"
        return is_right and str(record["culprit"]) in first.culprits, is_right
    sentences = f"{first.title} {first.cause}".replace(",", " ").replace(". ", " ").split()
    place = f"delayed.{record['setting'].split()[1]}:{record['line']}"
    return first.culprits == str(record["culprit"]), place in sentences
