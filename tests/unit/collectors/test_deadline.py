"""Reads that block, as on a dead filesystem, cost only their own results."""

import threading

from hangscope.collectors.deadline import each_within


def test_each_item_gets_its_result_or_its_reason():
    release = threading.Event()

    def read(item):
        return release.wait() if item % 7 == 0 else [10, 20][item] if item < 3 else item

    results = each_within(0.2, read, range(60))
    release.set()
    blocked = {item for item, result in results.items() if isinstance(result, TimeoutError)}
    assert blocked == set(range(0, 60, 7))
    assert (results[1], type(results[2]), results[59]) == (20, IndexError, 59)
