"""The signatures that need a scheduler or several nodes, and their near misses."""

import re

import pytest

from support.lab import launch
from support.mpis import MPICH4, OPENMPI4
from support.tools import finding, outcome, wait_until

PROGRESSING = ("progressing", None, None)
PORTS = {"OMPI_MCA_btl_tcp_port_min_v4": "21000", "OMPI_MCA_btl_tcp_port_range_v4": "1000"}
DATA_PORTS = "tcp dport 21000-21999"


@pytest.mark.parametrize("case", ["bare_barrier", "bare_ping_pong", "wildcard_master"])
def test_healthy_across_nodes(lab, case):
    with lab.job(launch(OPENMPI4, "faults.c", case), "-N3", ready=3) as job:
        assert outcome(lab.attach(job)) == PROGRESSING


def test_rank_missing(lab):
    (program,) = MPICH4.command("faults.c")
    script = f"srun --mpi=pmi2 --kill-on-bad-exit=0 {program} rank_missing"
    with lab.job(script, "-N1", "-n3", ready=3) as job:
        lab.await_output(job, "Killed")
        assert outcome(lab.attach(job)) == ("hung", "rank-missing", "2")


def test_tasks_that_are_done_are_not_missing(lab):
    script = "srun sh -c 'echo ready; while [ $SLURM_PROCID = 0 ]; do :; done'"
    with lab.job(script, "-N2", ready=2) as job:
        assert outcome(lab.attach(job)) == PROGRESSING


def test_srun_waits_for_a_step(lab):
    script = "srun -n8 sh -c 'touch held$SLURM_JOB_ID; exec sleep 600' &\n"
    script += "until [ -e held$SLURM_JOB_ID ]; do sleep .1; done; echo ready; srun -n8 true"
    with lab.job(script, "-N1", "-n8", ready=1) as job:
        diagnosis = lab.attach(job)
    assert outcome(diagnosis) == ("stalled", "launcher-stuck", "")
    assert "--overlap" in finding(diagnosis, "launcher-stuck")["advice"][0]


def test_a_script_of_short_steps_is_progressing_whatever_they_print(lab):
    with lab.job("while :; do srun echo ready, L2 error 1e-9; done", "-N2", ready=2) as job:
        assert outcome(lab.attach(job, window="2")) == PROGRESSING


@pytest.mark.parametrize(("between", "verdict"), [(":", "stalled"), ("srun true", "unknown")])
def test_a_script_that_silently_retries_a_failing_step_makes_no_progress(lab, between, verdict):
    script = f"until srun sh -c 'echo ready; exit 3' 2>/dev/null; do {between}; done"
    with lab.job(script, "-N2", ready=4) as job:
        diagnosis = lab.attach(job, window="2")
    assert diagnosis["verdict"] == verdict
    assert "failed with exit status 3" in diagnosis["summary"]


def test_connect_blocked(lab):
    script = f"srun --mpi=pmix {OPENMPI4.command('faults.c')[0]} talk_without_barrier"
    with (
        lab.firewall("node1", DATA_PORTS),  # either node may connect first
        lab.firewall("node2", DATA_PORTS),
        lab.job(script, "-N2", environment=PORTS, ready=2) as job,
    ):
        diagnosis = lab.attach(job)
    assert outcome(diagnosis) == ("stalled", "connect-blocked", "")
    assert diagnosis["findings"][0]["hosts"] == "node[1-2]"


def test_peer_unresponsive(lab):
    def is_retransmitting():
        return any("backoff" in lab.root(node, "ss", "-tin").stdout for node in ("node1", "node2"))

    def has_carried_large_data():
        """Until then, a path that is cut looks like one that loses only large packets."""
        return re.search(r"bytes_(acked|received):\d{8}", lab.root("node1", "ss", "-tin").stdout)

    script = launch(OPENMPI4, "faults.c", "large_messages", ranks=2)
    with lab.job(script, "-N2", environment=PORTS, ready=2) as job:
        wait_until(has_carried_large_data, "a large message")
        with lab.firewall("node2", DATA_PORTS), lab.firewall("node1", DATA_PORTS):
            wait_until(is_retransmitting, "a retransmission")
            assert outcome(lab.attach(job)) == ("stalled", "peer-unresponsive", "")


def test_stuck_in_library(lab):
    line = f"srun --mpi=pmix {OPENMPI4.command('faults.c')[0]} deaf_library"
    with lab.job(line, "-N2", ready=2) as job:
        assert outcome(lab.attach(job)) == ("stalled", "stuck-in-library", "")


def test_lock_held_on_another_node(lab):
    with lab.job(launch(OPENMPI4, "faults.c", "file_lock"), "-N3", ready=3) as job:
        diagnosis = lab.attach(job)
    assert outcome(diagnosis) == ("hung", "file-lock", "1")
    assert [rank["waits_for"] for rank in diagnosis["ranks"]] == ["2", "2", "1"]


@pytest.mark.parametrize("is_kept_off", [False, True])
def test_duplicate_address(lab, is_kept_off):
    line = f"srun --mpi=pmix {OPENMPI4.command('faults.c')[0]} talk_without_barrier"
    interfaces = {"OMPI_MCA_btl_tcp_if_include": "eth0" if is_kept_off else "docker0"}
    with (
        lab.bridge("node1", "172.17.0.1/16"),
        lab.bridge("node2", "172.17.0.1/16"),
        lab.job(line, "-N2", environment=PORTS | interfaces, ready=2) as job,
    ):
        diagnosis = lab.attach(job)
    assert outcome(diagnosis) == (
        PROGRESSING if is_kept_off else ("stalled", "duplicate-address", "")
    )
