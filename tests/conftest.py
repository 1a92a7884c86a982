import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support.lab import running_lab  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.getenv("HANGSCOPE_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.umask(0o022)  # the lab's user runs what the tests build


@pytest.fixture(scope="session")
def lab():
    with running_lab() as running:
        yield running
