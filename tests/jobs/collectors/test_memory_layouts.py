"""With an unlimited stack, as clusters often set, Linux maps the libraries below the program."""

import resource

import pytest

from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.tools import outcome


def lift_stack_limit():
    resource.setrlimit(resource.RLIMIT_STACK, (resource.RLIM_INFINITY,) * 2)


def test_calls_are_read_under_an_unlimited_stack():
    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the stack has a hard limit")
    with mpi_job(OPENMPI4, "extra_gather.c", ranks=2, preexec_fn=lift_stack_limit) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == ("hung", "root-stuck-in-gather", "0")
    assert diagnosis["ranks"][0]["call"]["root"] == 0
