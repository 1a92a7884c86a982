"""What a node learns once of its MPI library."""

from hangscope.collectors.runtimes.mpi.rank import LibraryCache
from hangscope.collectors.target.emulator import EmulationError


def fail():
    raise EmulationError("the network is closed")


def test_ranks_in_finalize_do_not_use_up_the_attempts_of_the_others():
    cache = LibraryCache(layouts=None)
    for _ in range(100):
        assert cache.requests_for(is_torn_down=True).get(fail) is None
    assert cache.requests_for(is_torn_down=False).get(lambda: "whole") == "whole"
    assert cache.requests_for(is_torn_down=True).get(fail) == "whole"


def test_what_a_rank_in_finalize_teaches_is_not_used_for_the_others():
    cache = LibraryCache(layouts=None)
    assert cache.requests_for(is_torn_down=True).get(lambda: "partial") == "partial"
    assert cache.requests_for(is_torn_down=False).get(lambda: "whole") == "whole"
