"""A real Grid Engine, started on the nodes of a lab that has no Slurm."""

import pytest

from support.lab import running_lab
from support.mpis import OPENMPI4
from support.tools import (
    HANGSCOPE,
    assert_refused,
    diagnosis_of,
    outcome,
    require_tools,
    wait_until,
)

NODES = ("node1", "node2")
SETTINGS = "export SGE_ROOT=/home/sge SGE_CELL=default HANGSCOPE_SCHEDULER=gridengine"
MASTER = """
share=/usr/share/gridengine common=$SGE_ROOT/default/common
mkdir -p $common /var/spool/gridengine/spooldb /var/spool/gridengine/qmaster/job_scripts
for part in util bin lib utilbin; do ln -s /var/lib/gridengine/$part $SGE_ROOT; done
sed 's/sgeadmin/none/' $share/default-bootstrap >$common/bootstrap
echo login >$common/act_qmaster
$share/scripts/init_cluster $SGE_ROOT default /var/spool/gridengine/spooldb root
sge_qmaster
"""
QUEUE = """
cd /tmp
for host in login node1 node2; do qconf -as $host; qconf -ah $host || true; done
qconf -ssconf | sed 's/^flush_submit_sec.*/flush_submit_sec 1/
    s/^schedule_interval.*/schedule_interval 0:0:1/' >scheduler
qconf -Msconf scheduler
qconf -Ap /home/hpcuser/pe
qconf -sq | sed 's/^qname.*/qname all.q/; s/^hostlist.*/hostlist node1 node2/; s/^slots.*/slots 4/
    s/^pe_list.*/pe_list mpi/; s/^load_thresholds.*/load_thresholds NONE/; s/^h_rt.*/h_rt 2:00:00/
    s|^shell .*|shell /bin/sh|' >queue
qconf -Aq queue
"""
PARALLEL_ENVIRONMENT = """
pe_name mpi
slots 99
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule 1
control_slaves TRUE
job_is_first_task FALSE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
"""


def as_root(lab, node, script):
    done = lab.root(node, "sh", "-ec", f"{SETTINGS}\n{script}")
    assert done.returncode == 0, done.stdout + done.stderr


def as_user(lab, *words):
    return lab.user("sh", "-c", f'{SETTINGS}; exec "$@"', "sh", *words)


@pytest.fixture(scope="module")
def grid():
    require_tools("sge_qmaster", "sge_execd", "qsub")
    with running_lab(len(NODES), MC_SLURM="0") as lab:
        as_root(lab, "login", f"({MASTER}) >/home/master.log 2>&1")
        wait_until(lambda: not as_user(lab, "qconf", "-sh").returncode, "the master")
        lab.write("pe", PARALLEL_ENVIRONMENT.lstrip())
        as_root(lab, "login", QUEUE)
        for node in NODES:
            as_root(lab, node, "mkdir -p /var/spool/gridengine/execd; sge_execd >/dev/null 2>&1")
        yield lab


def submit(lab, name, line, *options):
    script = lab.write(name, f"#!/bin/sh\n{SETTINGS}\n{line}\n")
    done = as_user(lab, "qsub", "-terse", "-cwd", "-j", "y", "-o", f"{name}.log", *options, script)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip().partition(".")[0]


def await_log(lab, name, text, count=1):
    def log():
        return "".join(path.read_text() for path in lab.home.glob(f"{name}.log"))

    wait_until(lambda: log().count(text) >= count, log)


def test_a_parallel_job_is_attached_to_and_ended_by_watch(grid):
    (program,) = OPENMPI4.command("extra_gather.c")
    job = submit(grid, "gather", f"nice {OPENMPI4.mpiexec} -n 2 {program}", "-pe", "mpi", "2")
    await_log(grid, "gather", "ready", 2)
    diagnosis = diagnosis_of(as_user(grid, HANGSCOPE, "attach", "--json", "--window=1"))
    assert outcome(diagnosis) == ("hung", "root-stuck-in-gather", "0")
    assert (diagnosis["job"]["hosts"], diagnosis["gaps"]) == ("node[1-2]", [])
    assert "120 min" in as_user(grid, HANGSCOPE, "doctor", job, "--json").stdout, (
        "the queue's limit"
    )
    watched = as_user(grid, HANGSCOPE, "watch", job, "--stall=1", "--window=0.5", "--kill")
    assert watched.returncode == 124, watched.stderr
    wait_until(lambda: as_user(grid, "qstat", "-j", job).returncode, "the job's end")
    assert_refused(as_user(grid, HANGSCOPE, "attach", job), "Grid Engine knows no job")


def test_run_captures_an_array_task_before_its_limit(grid):
    line = f"{HANGSCOPE} run --window=0.2 -- sleep 60"
    job = submit(grid, "limited", line, "-l", "h_rt=16", "-t", "3")
    await_log(grid, "limited", "reaches its time limit within 4 s")
    assert list(grid.home.glob(f"hangscope-{job}.3-*.zip"))
