"""An ordinary user submits to three nodes, and attaches over real SSH."""

import pytest

from support.lab import launch
from support.mpis import INTEL_OLD, MPICH4, OPENMPI4
from support.tools import causes, finding, marked_line, outcome

THREE_NODES = ("--nodes=3", "--ntasks=3")


@pytest.mark.parametrize("program", ["extra_gather.f90", "extra_gather.c", "extra_gather.py"])
@pytest.mark.parametrize("mpi", [OPENMPI4, MPICH4, INTEL_OLD], ids=lambda mpi: mpi.name)
def test_root_stuck_in_gather(lab, mpi, program):
    with lab.job(launch(mpi, program), *THREE_NODES, environment=mpi.environment, ready=3) as job:
        diagnosis = lab.attach(job, "--transport", "ssh")
    assert outcome(diagnosis) == ("hung", "root-stuck-in-gather", "0")
    assert [rank["host"] for rank in diagnosis["ranks"]] == ["node1", "node2", "node3"]
    root = diagnosis["ranks"][0]
    assert (root["location"]["file"], root["location"]["line"]) == (
        program,
        marked_line(program, "gather"),
    )
    assert (root["call"]["name"], root["waits_for"]) == ("MPI_Gather", "1-2")
    assert diagnosis["job"]["library"].startswith(mpi.vendor)
    assert diagnosis["gaps"] == []


def attach_during_startup(lab, script):
    environment = INTEL_OLD.environment | {"I_MPI_DEBUG": "16"}
    with lab.job(script, *THREE_NODES, environment=environment) as job:
        lab.await_output(job, "Load tuning file")
        diagnosis = lab.attach(job)
        log = lab.output(job)
    assert outcome(diagnosis) == ("stalled", "startup-before-rank-table", "")
    evidence = "\n".join(finding(diagnosis, "startup-before-rank-table")["evidence"])
    assert log.strip().splitlines()[-1] in evidence
    assert "epoll_wait" in evidence
    return diagnosis, job


def test_startup_with_unlike_providers(lab):
    (program,) = INTEL_OLD.command("extra_gather.c")
    wrapper = f'#!/bin/bash\n[ "$PMI_RANK" = 1 ] && export FI_PROVIDER=sockets\nexec {program}\n'
    script = f"{INTEL_OLD.mpiexec} -n 2 {lab.write('provider.sh', wrapper)}"
    diagnosis, job = attach_during_startup(lab, script)
    unlike = finding(diagnosis, "unlike-ranks")
    assert unlike["culprits"] == "0-1"
    assert "sockets" in unlike["evidence"][0]

    assert causes(lab.attach(job)) == ["startup-before-rank-table"], "from the log alone"


def test_startup_behind_a_firewall(lab):
    script = "export FI_TCP_PORT_LOW_RANGE=21000 FI_TCP_PORT_HIGH_RANGE=21999\n"
    with lab.firewall("node1", "ip saddr != 10.77.0.1 tcp dport 21000-21999"):
        diagnosis, _ = attach_during_startup(lab, script + launch(INTEL_OLD, "extra_gather.c"))
    assert "node1" in finding(diagnosis, "connect-blocked")["title"]
