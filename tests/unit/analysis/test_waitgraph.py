"""The graph analysis against a brute-force model."""

from collections import defaultdict
from itertools import combinations
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from hangscope.analysis.graph import components
from hangscope.analysis.graph.wait_graph import WaitGraph
from hangscope.analysis.graph.waits import Wait

SIZE = 7
vertices = st.integers(0, SIZE - 1)
one_wait = st.tuples(st.frozensets(vertices, max_size=3), st.booleans())
waits = st.lists(one_wait, min_size=SIZE, max_size=SIZE) | st.lists(
    one_wait, min_size=1, max_size=3
).flatmap(lambda few: st.lists(st.sampled_from(few), min_size=SIZE, max_size=SIZE))
few = st.frozensets(vertices, max_size=2)


def subsets(items):
    return (set(chosen) for size in range(len(items) + 1) for chosen in combinations(items, size))


def build(waits, gone, quitters):
    """Vertices that wait alike share one Wait, so the graph may fold them."""
    alike = defaultdict(list)
    for vertex, (targets, any_of) in enumerate(waits):
        is_gone = vertex in gone and not targets
        alike[targets, any_of, is_gone, vertex in quitters and not is_gone].append(vertex)
    return WaitGraph(
        [
            Wait(waiters, targets, any_of, closed=True, endless=endless, may_end=may_end)
            for (targets, any_of, endless, may_end), waiters in alike.items()
        ]
    )


@given(waits, few, few)
def test_the_stuck_are_the_largest_set_that_blocks_itself(waits, gone, quitters):
    graph = build(waits, gone, quitters)

    def is_blocked(vertex, by):
        targets, any_of = waits[vertex]
        if vertex in quitters or not targets:
            return vertex in gone and not targets
        return targets <= by if any_of else bool(targets & by)

    blocking = [found for found in subsets(range(SIZE)) if all(is_blocked(v, found) for v in found)]
    assert graph.stuck() == max(blocking, key=len)


@given(waits, few, few)
def test_cores_are_the_smallest_stuck_sets_that_wait_for_no_other(waits, gone, quitters):
    graph = build(waits, gone, quitters)
    stuck = graph.stuck()
    closed = [s for s in subsets(sorted(stuck)) if s and all(waits[v][0] & stuck <= s for v in s)]
    smallest = [found for found in closed if not any(other < found for other in closed)]
    assert sorted(map(sorted, graph.cores(stuck))) == sorted(map(sorted, smallest))


@given(waits, st.frozensets(vertices))
def test_a_large_graph_has_the_cycles_that_networkx_finds(waits, within):
    graph = build(waits, (), ())
    expected = sorted(map(sorted, graph.cycles(within)))
    with mock.patch.object(components, "MAX_FOR_NETWORKX", 0):
        assert sorted(map(sorted, graph.cycles(within))) == expected


def test_ranks_that_wait_alike_are_one_vertex():
    ranks = range(1, 10_000)
    waits = ([0], [1, "barrier"]), (ranks, ["gather"]), (["gather"], [0])
    graph = WaitGraph([Wait(*wait, closed=True) for wait in waits])
    assert len(list(graph.vertices())) == 5
    assert graph.cores(graph.stuck()) == [{0, 1, "gather"}]
    assert graph.stuck() == {0, *ranks, "gather"}


def test_a_wait_is_open_unless_it_is_said_to_be_closed():
    graph = WaitGraph([Wait([0], [1], closed=True), Wait([1], [0])])
    assert (graph.deadlocked, graph.stuck()) == ({0, 1}, set())
