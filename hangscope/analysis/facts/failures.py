"""A rank has failed, and the job lives on."""

import re
from collections.abc import Iterator

from hangscope.analysis.activity import HELD, Status
from hangscope.analysis.facts.fact import Fact, members_of, ranks_of
from hangscope.analysis.mpi_waits import FINALIZE
from hangscope.analysis.sites import place
from hangscope.analysis.situation import Situation
from hangscope.analysis.waitgraph import Vertex, ranks_in
from hangscope.analysis.wording import at, doing_at, listed, name_ranks, whereabouts
from hangscope.model.loglines import Line

_OOM = re.compile(r"oom[-_ ]kill|out of memory", re.IGNORECASE)
_ERROR_LINE = re.compile(
    r"\W*(\w+ )?(\d+\W+)?(error|fatal|abort(ing)?)\b(?!\s*(=|norm|[:=]?\s*[\d.]+(e[-+]?\d+)?\s*$))",
    re.IGNORECASE,
)
_ERROR_FRAME = re.compile(
    r"\b(\w*(_|::))?(die|fatal|fail|error|abort|panic|bail)(_\w+)? \((?!lib)", re.IGNORECASE
)
_PYTHON_EXIT = re.compile(r"Py_Finalize|Py_Exit|Py_RunMain")
_EXCEPTIONS = (
    re.compile(r"[\w.]*(Error|Exception|Exit|Interrupt|Iteration)(: |$)"),
    re.compile(r"([\w.]+\.)?[A-Z]\w*: "),
)
RECENT_LINES = 5


def failure_facts(situation: Situation) -> Iterator[Fact]:
    world = situation.world
    if missed := world.gone & ranks_in(situation.awaited):
        evidence = [f"no live process is {name_ranks(missed)}, on any of the job's nodes"]
        evidence += [f"{m.name} is a zombie" for m in world.others if m.process.state == "Z"][:2]
        evidence += [
            f"the job's cgroup on {node.host} has had {node.machine.oom_kills} OOM kills"
            for node in world.capture.nodes
            if node.machine and node.machine.oom_kills
        ][:2]
        evidence += [
            f"the log says: {line.text}" for line in world.lines if _OOM.search(line.text)
        ][-1:]
        waiting = members_of(situation, situation.held)
        # A rank may leave a slow MPI_Finalize before the others do.
        is_shutdown = all(member.lead.doing == FINALIZE for member in waiting)
        proven = not is_shutdown and any(rank in situation.stuck for rank in situation.held)
        yield Fact("rank-gone", waiting, missed, evidence + whereabouts(waiting), proven=proven)

    stopped = [m for m in (*world.ranks.values(), *world.launchers) if m.status == Status.STOPPED]
    if stopped:
        evidence = [
            f"{m.name} is stopped by {m.process.tracer or 'a signal'}{at(m.lead)}"
            for m in stopped[:4]
        ]
        who = name_ranks(ranks_of(stopped)) if ranks_of(stopped) else stopped[0].name
        pids = listed(f"{m.process.pid} on {m.node.host}" for m in stopped)
        yield Fact("stopped", stopped, ranks_of(stopped), evidence, {"who": who, "pids": pids})
    yield from _handlers(situation)


def _handlers(situation: Situation) -> Iterator[Fact]:
    crashed, evidence = [], []
    for member in situation.world.ranks.values():
        strand = member.lead
        if member.process.dumping_core:
            evidence.append(f"{member.name} is dumping core")
        elif strand.site.interrupted and member.status in (*HELD, Status.SLEEPING):
            where = place(strand.site.interrupted)
            evidence.append(
                f"{member.name} took a signal at {where}; its handler is {doing_at(strand)}"
            )
        else:
            continue
        crashed.append(member)
    if crashed:
        values = {"interrupted": place(crashed[0].lead.site.interrupted) or "an unknown place"}
        yield Fact("in-signal-handler", crashed, ranks_of(crashed), evidence[:4], values)


def error_facts(situation: Situation, core: set[Vertex]) -> Iterator[Fact]:
    """Ranks that reached MPI_Finalize by way of an error."""
    members = members_of(situation, core)
    leaving = [member for member in members if member.lead.doing == FINALIZE]
    if not leaving or len(leaving) == len(members):
        return
    lines = situation.world.lines
    by_frame = [member for member in leaving if _ERROR_FRAME.search(member.lead.site.names)]
    if any(_PYTHON_EXIT.search(member.lead.site.names) for member in leaving):
        quoted = _last_traceback(lines)
    else:
        # An error that all the leavers share would be the end of the job, not a rank's.
        few = 2 * len(leaving) <= len(members)
        quoted = [line for line in lines[-RECENT_LINES:] if few and _ERROR_LINE.match(line.text)][
            -1:
        ]
    named = [member for member in leaving if member.rank in {line.rank for line in quoted}]
    if not quoted and not by_frame:
        return
    failed = by_frame or named or leaving
    evidence = whereabouts(members) + [f"log: {line.text.strip()}" for line in quoted]
    fact = Fact("error-exit", failed, ranks_of(failed), evidence, proven=core <= situation.stuck)
    fact.values["error"] = quoted[-1].text.strip() if quoted else "an error path"
    if not (named or (quoted and len(failed) == 1)):
        fact.confidence = "medium"
    yield fact


def _last_traceback(lines: list[Line]) -> list[Line]:
    """Its innermost frame and its exception."""
    starts = [
        at for at, line in enumerate(lines) if "Traceback (most recent call last)" in line.text
    ]
    if not starts:
        return []
    rest = [line for line in lines[starts[-1] + 1 :] if line.rank == lines[starts[-1]].rank]
    # Other ranks' output lands among these lines, so a name that says what it is comes first.
    ends = (at for form in _EXCEPTIONS for at, line in enumerate(rest) if form.match(line.text))
    end = next(ends, None)
    frames = [line for line in rest[:end] if line.text.lstrip().startswith("File ")]
    return [lines[starts[-1]], *frames[-1:], *([] if end is None else [rest[end]])]
