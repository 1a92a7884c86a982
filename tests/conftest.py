import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support.lab import running_lab  # noqa: E402
from support.tools import HOME  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.getenv("HANGSCOPE_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["XDG_CACHE_HOME"] = str(HOME / "cache")
os.umask(0o022)  # the lab's user runs what the tests build


def pytest_addoption(parser):
    parser.addoption("--wide", action="store_true", help="also run the tests in tests/wide.txt")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--wide"):
        return
    lines = Path(__file__).with_name("wide.txt").read_text().splitlines()
    is_wide = re.compile("|".join(line for line in lines if not line.startswith("#"))).search
    config.hook.pytest_deselected(items=[item for item in items if is_wide(item.nodeid)])
    items[:] = [item for item in items if not is_wide(item.nodeid)]


@pytest.fixture(scope="session")
def lab():
    with running_lab() as running:
        yield running
