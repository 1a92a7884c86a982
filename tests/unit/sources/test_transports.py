"""What the end of a link says of its node."""

from types import SimpleNamespace

import pytest

from hangscope.sources.live.transports.base import failure_of


@pytest.mark.parametrize(
    ("error", "reason", "is_silent"),
    [
        ("ssh: connect to host n1 port 22: Connection timed out", "no answer in 5 s", True),
        ("Connection to 192.0.2.1 port 22 timed out", "no answer in 5 s", True),
        ("ssh: connect to host n1 port 22: No route to host", "No route to host", True),
        ("Host key verification failed", "Host key verification failed", False),
        ("", "the connection ended", False),
    ],
)
def test_a_node_that_does_not_answer_is_told_from_one_that_refuses(error, reason, is_silent):
    failure = failure_of(SimpleNamespace(last_error=lambda: error), 5)
    assert (str(failure), failure.silent) == (reason, is_silent)
