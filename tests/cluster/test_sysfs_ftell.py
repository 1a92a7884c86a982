"""Intel MPI's real bug, with an imitation of sysfs in a mount namespace of its own."""

import shlex

from support.jobs import descendants, has_open, local_job
from support.mpis import intel
from support.tools import (
    causes,
    finding,
    outcome,
    require_root,
    require_x86,
    wait_until,
)

# Two NUMA nodes whose cpulist is empty to ftell, as on RHEL 8.6.
EMPTY_CPULIST = """
cd /sys/devices/system/node && mount -t tmpfs tmpfs . && cd /sys/devices/system/node
echo 0-1 | tee online >possible
for n in 0 1; do
    mkdir node$n; : >node$n/cpulist; echo $((n + 1)) >node$n/cpumap; echo 10 20 >node$n/distance
    echo "Node $n MemTotal: 1000000 kB" >node$n/meminfo
done
cd "$TMPDIR"
"""


def launch_with_empty_cpulist(mpi, *command):
    require_root()
    require_x86()
    script = EMPTY_CPULIST + shlex.join(["exec", str(mpi.require().mpiexec), "-n", "2", *command])
    return local_job(["unshare", "--mount", "sh", "-c", script], mpi.environment)


def test_sysfs_ftell():
    def has_cpulist_open():
        return descendants(job.pid, lambda process: has_open(process, "cpulist"))

    with launch_with_empty_cpulist(intel("2021.1.1"), "/bin/true") as job:
        wait_until(has_cpulist_open, job.output)
        diagnosis = job.attach()
    assert outcome(diagnosis) == ("hung", "impi-sysfs-ftell", "")
    assert causes(diagnosis) == ["impi-sysfs-ftell"]
    assert "workaround is not loaded" in finding(diagnosis, "impi-sysfs-ftell")["advice"][0]


def test_sysfs_ftell_is_cured_in_2021_5():
    mpi = intel("2021.5.1")
    with launch_with_empty_cpulist(mpi, *mpi.command("faults.c"), "bare_barrier") as job:
        job.await_ready(2)
        assert outcome(job.attach()) == ("progressing", None, None)
