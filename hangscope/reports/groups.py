"""How a group of ranks is written, in every kind of report."""

import re
from collections import defaultdict

from hangscope.analysis.diagnosis import CallSummary, Diagnosis, Group
from hangscope.analysis.job.wording import listed
from hangscope.model.ranksets import runs_of, shortened

MAX_SET_LENGTH = 24
MAX_COMMUNICATORS = 2  # that are named for one group
_OUTER_NAMESPACE = re.compile(r"^\w+::(?=\w+::)")
_TEMPLATE = re.compile(r"(?:\w+ )?(?P<name>[\w:]+)<.*>(?P<rest>[^<>]*)")
_NO_NAME = re.compile(r"(MPI COMMUNICATOR \d+.*)?", re.IGNORECASE)  # what Open MPI makes up


def ranks_label(folded: str, count: int | None = None, limit: int = MAX_SET_LENGTH) -> str:
    """Return a label such as `rank 2` or `ranks 0-1,3`."""
    count = count_of(folded) if count is None else count
    return f"rank{'s' * (count != 1)} {shortened(folded, count, limit)}"


def count_of(folded: str) -> int:
    return sum(map(len, runs_of(folded)))


def doing_label(group: Group) -> str:
    """Return what a group does, as in `VecNorm (MPI_Allreduce)`."""
    return f"{group.via} ({group.doing})" if group.via else group.doing


def where_label(group: Group) -> str:
    """Return a group's place, without C++ template arguments and the outermost namespace."""
    where = group.where
    if template := _TEMPLATE.fullmatch(where):
        where = template["name"] + template["rest"]
    return _OUTER_NAMESPACE.sub("", where)


def communicator_label(call: CallSummary | None) -> str:
    """Return the name of a call's communicator, or else its number and members, or "" if unread."""
    if not call:
        return ""
    if call.communicator or call.members:
        return _label(call.communicator, call.members, call.context)
    labels = (_label(r.communicator, r.members, None) for r in call.requests or ())
    return listed(filter(None, labels), "; ", most=2)


def _label(name: str | None, members: str | None, context: int | None) -> str:
    name = name or ""
    if name.startswith("MPI_COMM_") or not members:
        return name
    if _NO_NAME.fullmatch(name):
        name = "an unnamed communicator" if context is None else f"communicator {context}"
    return f"{name} of {ranks_label(members)}"


def communicators_by_group(diagnosis: Diagnosis) -> dict[int, str]:
    calls: dict[int, dict[object, CallSummary]] = defaultdict(dict)
    previous = None
    for rank in diagnosis.ranks:
        if (call := rank.call) and (id(call), rank.group) != previous:
            previous = id(call), rank.group
            calls[rank.group].setdefault(_identity(call), call)
    labels = {
        at: dict.fromkeys(filter(None, map(communicator_label, its.values())))
        for at, its in calls.items()
    }
    return {
        at: "; ".join(its) if len(its) <= MAX_COMMUNICATORS else f"{len(its)} communicators"
        for at, its in labels.items()
    }


def _identity(call: CallSummary) -> object:
    of_requests = tuple((r.members, r.communicator) for r in call.requests or ())
    return call.communicator, call.members, call.context, of_requests
