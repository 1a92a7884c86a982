import json
import os

import pytest

from hangscope.model.capture import Gap, Machine, Node, Process, Thread
from hangscope.model.wire import PTRACE_DENIED
from hangscope.readiness.doctor import processor_checks, ptrace_outcome
from support.mpis import without_syscall
from support.tools import HANGSCOPE, diagnosis_of, require_root, require_tools, require_x86, run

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
    node = Node("n", machine=Machine(ptrace_scope=scope), processes=[denied])
    node.gaps = [Gap("n", PTRACE_DENIED, "")]
    assert remedy in ptrace_outcome(node)[1]


def test_gvisor_is_named_and_a_live_process_there_has_not_ended():
    require_root()
    require_tools("runsc")
    require_x86()
    script = f"sleep 60 & {HANGSCOPE} attach --pid $! --json --window 0.2 -o /tmp; kill $!"
    script += f"; PATH=/nowhere {HANGSCOPE} doctor --json"
    done = run(["runsc", "--network=none", "--ignore-cgroups", "do", "sh", "-c", script], cwd="/")
    diagnosis, doctor = map(json.loads, done.stdout.splitlines())
    assert (diagnosis["verdict"], diagnosis["ranks"][0]["status"]) == ("unknown", "unknown")
    assert any("gVisor" in gap["what"] for gap in diagnosis["gaps"])
    (problem,) = (check for check in doctor["checks"] if check["status"] == "problem")
    assert "gVisor" in problem["what"]


@pytest.mark.parametrize("own", ["x86_64", "aarch64"])
def test_arm_nodes_are_told_what_the_install_needs(own):
    (check,) = processor_checks([Node("grace1", machine=Machine("aarch64"))], own)
    assert "elfutils" in check.remedy and ("run it there" in check.remedy) == (own == "x86_64")
    assert not list(processor_checks([Node("node1", machine=Machine("x86_64"))], "x86_64"))
