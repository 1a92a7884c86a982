import os

import pytest

from hangscope.model.capture import Machine, Node, Process, Thread
from hangscope.readiness.doctor import processor_checks, ptrace_outcome
from support.mpis import without_syscall
from support.tools import HANGSCOPE, diagnosis_of, run

NO_SCHEDULER = os.environ | {"PATH": "/nowhere"}


def statuses(done):
    return {check["topic"]: check["status"] for check in diagnosis_of(done)["checks"]}


def test_a_machine_with_no_scheduler():
    found = statuses(run([HANGSCOPE, "doctor", "--json", "--check"], env=NO_SCHEDULER))
    assert found == {"scheduler": "note", "transport": "note", "install": "ok", "ptrace": "ok"}


def test_a_filter_against_the_ptrace_call_takes_nothing_away():
    done = run([*without_syscall("ptrace"), HANGSCOPE, "doctor", "--check"], env=NO_SCHEDULER)
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("scope", "remedy"), [(1, "allow-attach"), (2, "administrator"), (3, "reboot")]
)
def test_each_yama_scope_has_its_remedy_on_a_simulated_node(scope, remedy):
    denied = Process(1, role="rank", threads=[Thread(1)])
    assert (
        remedy
        in ptrace_outcome(Node("n", machine=Machine(ptrace_scope=scope), processes=[denied]))[1]
    )


@pytest.mark.parametrize("own", ["x86_64", "aarch64"])
def test_arm_nodes_are_told_what_the_install_needs(own):
    (check,) = processor_checks([Node("grace1", machine=Machine("aarch64"))], own)
    assert "elfutils" in check.remedy and ("run it there" in check.remedy) == (own == "x86_64")
    assert not list(processor_checks([Node("node1", machine=Machine("x86_64"))], "x86_64"))
