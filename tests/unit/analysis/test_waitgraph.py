"""The graph analysis against a brute-force model."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from hangscope.analysis.waitgraph import WaitGraph

SIZE = 7
vertices = st.integers(0, SIZE - 1)
waits = st.lists(
    st.tuples(st.frozensets(vertices, max_size=3), st.booleans()), min_size=SIZE, max_size=SIZE
)
few = st.frozensets(vertices, max_size=2)


def subsets(items):
    return (set(chosen) for size in range(len(items) + 1) for chosen in combinations(items, size))


def build(waits, gone, quitters):
    graph = WaitGraph()
    for vertex, (targets, any_of) in enumerate(waits):
        graph.wait(vertex, targets, any_of)
    graph.gone |= {vertex for vertex in gone if not waits[vertex][0]}
    graph.may_give_up |= quitters - graph.gone
    return graph


@given(waits, few, few)
def test_the_stuck_are_the_largest_set_that_blocks_itself(waits, gone, quitters):
    graph = build(waits, gone, quitters)

    def is_blocked(vertex, by):
        targets, any_of = waits[vertex]
        if vertex in graph.gone or vertex in graph.may_give_up or not targets:
            return vertex in graph.gone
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
