"""Deadlocks inside a Fortran coarray runtime, which is built on MPI."""

import re
from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.facts.deadlocks import fact_of_sides, ranks_around
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.job.wording import at, plural, short_set
from hangscope.analysis.wait_analysis import WaitAnalysis

_COARRAY_CALL = re.compile(r"(?:_gfortran_caf_|for_rtl_ICAF_)(\w+)")


def coarray_facts(analysis: WaitAnalysis, core: set[Vertex]) -> Iterator[Fact]:
    if not any(_COARRAY_CALL.search(site.names) for site in analysis.launch.sites):
        return
    by_place = defaultdict(list)
    states = ranks_around(analysis, core)
    for state in states:
        if calls := _COARRAY_CALL.findall(state.lead.site.names):
            statement = calls[-1].replace("_", " ").lower()
            by_place[f"{statement} ({state.lead.doing}){at(state.lead)}"].append(state)
    if not by_place:
        return
    for state in (state for state in states if not state.lead.site.native):
        # With no stack, an image counts with those that are in its call.
        alike = (side for side in by_place.values() if side[0].lead.doing == state.lead.doing)
        next(alike, []).append(state)
    sides = {where: ranks_of(side) for where, side in by_place.items()}
    evidence = [
        f"{plural('image', len(ranks))} {short_set([rank + 1 for rank in ranks])}: {where}"
        for where, ranks in sides.items()
    ]
    values = {"differ_in": "sync"}
    yield fact_of_sides(analysis, "collectives", core, list(sides.values()), evidence, values)
