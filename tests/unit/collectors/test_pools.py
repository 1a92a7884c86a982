"""When the emulator is asked for the objects of an Open MPI rank. The ranks are simulated."""

from types import SimpleNamespace

from hangscope.collectors.runtimes.mpi.pools import Pools

HEAP = 0x5500_0000_0000


def listed(pools, table, handles):
    """Return the handles that were found, and whether the emulator was asked."""
    library = SimpleNamespace(words_of=lambda _: table, is_pointer=lambda word: word >= HEAP)
    asked = []

    def ask():
        asked.append(True)
        return handles

    return pools.made_in_open_mpi(library, "Comm", ask), bool(asked)


def test_only_a_table_like_that_of_a_rank_with_no_objects_spares_the_emulator():
    pools = Pools()
    assert listed(pools, [3, 13, HEAP], []) == ([], True)
    assert listed(pools, [3, 13, HEAP + 64], []) == ([], False)
    assert listed(pools, [4, 12, HEAP], [7]) == ([7], True)
    assert listed(pools, [4, 12, HEAP], [8]) == ([8], True)


def test_without_the_table_every_rank_is_asked():
    pools = Pools()
    assert listed(pools, [], []) == ([], True)
    assert listed(pools, [], [7]) == ([7], True)
