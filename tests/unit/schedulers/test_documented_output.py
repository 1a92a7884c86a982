"""The schedulers that cannot run here, on simulated output in their documented formats."""

import getpass
import json
import os
import re
import time

import pytest

from hangscope.errors import HangscopeError
from hangscope.sources.live.schedulers import flux, lsf, pbs, slurm
from hangscope.sources.live.schedulers.registry import SCHEDULERS, detect_scheduler
from hangscope.sources.live.transports.srun import Srun
from hangscope.sources.live.transports.system_ssh import options_for
from support.tools import assert_refused, hangscope

ME = getpass.getuser()
QSTAT = f"""Job Id: 4711[3].head
    Job_Name = solver
    Job_Owner = {ME}@login1.example.org
    resources_used.walltime = 00:08:00
    job_state = R
    Error_Path = login1:/home/me/solver.e4711.3
    exec_host = node01/0*64+node01/1*64+node02/0*64+no
\tde03/0*64
    Output_Path = login1:/home/me/solver.o4711.3
    Resource_List.walltime = 48:00:00
    stime = {time.ctime(1_700_000_000)}

Job Id: 4712.head
    Job_Owner = {ME}@login1
    job_state = Q

"""
BJOBS = {
    "JOBID": "4711",
    "JOBINDEX": "3",
    "JOB_NAME": "solver[3]",
    "USER": ME,
    "STAT": "RUN",
    "EXEC_HOST": "4*node01:node02:node02",
    "EXEC_CWD": "/home/me",
    "OUTPUT_FILE": "out.%J.%I",
    "ERROR_FILE": "",
}


def test_pbs():
    running, queued = (pbs.target_from(*job) for job in pbs.parse_jobs(QSTAT).items())
    assert running.job.hosts == ["node01", "node02", "node03"]
    assert running.job.outputs[0] == "/home/me/solver.o4711.3"
    assert running.selector.environment == {"PBS_JOBID": ["4711[3].head"]}
    assert running.end_time == pytest.approx(1_700_000_000 + 48 * 3600, abs=5)
    assert (running.uid, running.phase) == (os.getuid(), "running")
    assert (queued.phase, queued.end_time, queued.job.hosts) == ("pending", None, [])


@pytest.mark.parametrize(
    ("limit", "used"),
    [("90.0", "600 second(s)"), ("90.0/node01", "600 second(s)"), ("01:30:00", "00:10:00")],
)
def test_lsf(limit, used):
    text = json.dumps({"JOBS": 1, "RECORDS": [BJOBS | {"RUNTIMELIMIT": limit, "RUN_TIME": used}]})
    target = lsf.target_from("4711[3]", lsf.parse_records(text))
    assert (target.job.id, target.job.hosts) == ("4711[3]", ["node01", "node02"])
    assert target.job.outputs == ["/home/me/out.4711.3"]
    assert target.selector.environment == {"LSB_JOBID": ["4711"], "LSB_JOBINDEX": ["3"]}
    assert target.end_time == pytest.approx(time.time() + 80 * 60, abs=5)


def test_lsf_knows_no_such_job():
    text = json.dumps({"RECORDS": [{"JOBID": "9", "ERROR": "Job <9> is not found"}]})
    with pytest.raises(HangscopeError, match="LSF knows no job 9"):
        lsf.target_from("9", lsf.parse_records(text))


def test_a_whole_array_is_refused():
    with pytest.raises(HangscopeError, match=r"'4711\[3\]'"):
        lsf.target_from("4711", [BJOBS, BJOBS | {"JOBINDEX": "4"}])
    with pytest.raises(HangscopeError, match=r"'4711\[1\]'"):
        pbs.target_from("4711[].head", {})


def test_flux():
    running, unlimited, waiting = flux.parse_targets(
        "f3ETxsR9H|RUN|1000|me|node[1-2]|1700000000.5|1700003600.0|a|b\n"
        "f3ETxsR9J|RUN|1000|me|node3|1700000000.5|0.0|solver\n"
        "f3ETxsR9K|SCHED|1000|me||0.0|0.0|solver\n"
    )
    assert (running.job.name, running.job.hosts) == ("a|b", ["node1", "node2"])
    assert running.selector.environment == {"FLUX_JOB_ID": ["\u01923ETxsR9H", "f3ETxsR9H"]}
    assert (running.end_time, unlimited.end_time, waiting.phase) == (1700003600, None, "pending")


@pytest.mark.parametrize("scheduler", SCHEDULERS.values(), ids=SCHEDULERS)
@pytest.mark.parametrize("job_id", ["", "-u", "1 2", "$(id)", "1\n"])
def test_only_a_job_id_reaches_the_scheduler(scheduler, job_id):
    with pytest.raises(HangscopeError, match="job id"):
        scheduler.find(job_id)


def test_a_host_name_that_could_be_an_option_is_refused():
    with pytest.raises(HangscopeError, match="not a set of hosts"):
        lsf.target_from("1", [BJOBS | {"EXEC_HOST": "-oProxyCommand=x"}])


def test_an_unknown_choice_of_scheduler_is_refused():
    done = hangscope("attach", "1", env=os.environ | {"HANGSCOPE_SCHEDULER": "condor"})
    assert_refused(done, "names no scheduler")


@pytest.mark.parametrize(
    ("oversubscribe", "details", "exclusive"),
    [
        ("NO", "BatchFlag=1 OverSubscribe=NO Contiguous=0", True),
        ("OK", "BatchFlag=1 OverSubscribe=OK Contiguous=0", False),
        ("NO", "BatchFlag=1 OverSubscribe=NO Exclusive=NO Contiguous=0", False),
        ("NO", "BatchFlag=1 OverSubscribe=NO Exclusive=NODE Contiguous=0", True),
        ("NO", "", None),
    ],
)
def test_slurm_before_and_after_26_05(oversubscribe, details, exclusive):
    (row,) = slurm.parse_rows(f"7|7|RUNNING|0|me|a|node1|0|0|{oversubscribe}|solver")
    assert slurm.is_exclusive(row, slurm.parse_details(details)) is exclusive


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Installs shell scripts, as the only commands in PATH."""

    def install(**scripts):
        for name, text in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return install


@pytest.mark.parametrize(
    ("state", "phase"),
    [
        ("RESIZING", "running"),
        ("EXPEDITING", "pending"),
        ("NEW", "pending"),
        ("TIMEOUT", "finished"),
    ],
)
def test_the_states_and_the_sluid_of_a_newer_slurm(commands, monkeypatch, state, phase):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/bin")
    commands(
        squeue=f"echo '7|7|{state}|0|me|a|node1|0|0|NO|solver'",
        scontrol="echo 'JobId=7 JobName=solver'; echo '   SLUID=sEKNKTV3WPV500'",
    )
    target = slurm.Slurm().find("7")
    assert (target.phase, target.selector.slurm_sluids) == (phase, {"sEKNKTV3WPV500": "7"})


def test_the_squeue_of_a_flux_site_is_not_slurm(commands):
    commands(flux="", squeue="exec /opt/slurm/bin/squeue")
    assert detect_scheduler().name == "Slurm"
    commands(squeue="exec flux jobs")
    assert detect_scheduler().name == "Flux"


def test_lsf_is_asked_for_hosts_and_not_their_groups(commands):
    answers = [json.dumps({"RECORDS": [BJOBS | {"EXEC_HOST": h}]}) for h in ("n1:n2", "2*rack")]
    commands(bjobs="case \" $* \" in *' -X '*) echo '{}';; *) echo '{}';; esac".format(*answers))
    assert lsf.Lsf().find("4711[3]").job.hosts == ["n1", "n2"]


def test_srun_goes_to_the_cluster_that_squeue_asked(commands, monkeypatch):
    commands(srun='echo "$SLURM_CLUSTERS/$SLURM_NTASKS"')
    monkeypatch.setenv("SLURM_CLUSTERS", "other")
    monkeypatch.setenv("SLURM_NTASKS", "64")
    link = Srun("7").open(["node1"], ["true"], 5)
    assert list(link.lines()) == [b"other/\n"]
    link.close()


def test_ssh_gets_no_option_that_it_or_the_site_does_not_know():
    options = options_for({"kexalgorithms": "ecdh-sha2-nistp256,curve25519-sha256"}, 5)
    assert "KexAlgorithms=curve25519-sha256,ecdh-sha2-nistp256" in options
    names = " ".join(options_for({"kexalgorithms": "ecdh-sha2-nistp256"}, 5))
    assert not re.search("Kex|RemoteCommand|StrictHostKey", names)
