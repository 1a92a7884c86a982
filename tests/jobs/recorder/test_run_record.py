"""`hangscope run --record` changes no result, and starts the job whatever is wrong."""

import os

import pytest

from hangscope.errors import HangscopeError
from hangscope.guard.recording import library
from support.mpis import INTEL_NEW, MPICH4, MPICH5, OPENMPI4, OPENMPI5, SYSTEM, build
from support.recorder import YIELDING, once_hung, recorded_job, recording
from support.tools import HANGSCOPE, hangscope, require, run, wait_until

SHOW = ("run", "--record", "--", "/bin/sh", "-c", "echo $LD_PRELOAD; exit 3")
STATIC_FLAGS = ("-Wl,--as-needed", "-l:libmpich.a", "-lm", "-lhwloc")
STATIC_FLAGS += ("-l:libucp.so.0", "-l:libucs.so.0", "-l:libuct.so.0")


@pytest.mark.parametrize("mpi", [OPENMPI4, OPENMPI5, MPICH5, INTEL_NEW], ids=lambda mpi: mpi.name)
def test_a_healthy_job_gives_the_same_output(mpi, tmp_path):
    command = [mpi.mpiexec, "-n", 2, *mpi.command("recorder/healthy.c", "-O2")]
    environment = os.environ | mpi.environment | YIELDING
    plain = run(command, env=environment, cwd=tmp_path)
    recorded = run([HANGSCOPE, "run", "--record", "--", *command], env=environment, cwd=tmp_path)
    assert "result" in plain.stdout and "hangscope" not in recorded.stderr
    assert (recorded.returncode, recorded.stdout) == (0, plain.stdout)


def test_it_joins_what_is_preloaded_already():
    done = hangscope(*SHOW, env=os.environ | {"LD_PRELOAD": "libm.so.6"})
    assert (done.returncode, done.stdout) == (3, f"libm.so.6:{recording()['LD_PRELOAD']}\n")


def test_a_program_with_address_sanitizer_still_starts():
    program = build("recorder/host.c", "gcc", "-fsanitize=address")
    done = hangscope(
        "run", "--record", "--", program, env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    )
    assert (done.returncode, done.stdout) == (0, "error 0\nweak 0 0, dlsym 0\n")


def test_without_a_compiler_the_job_runs_unrecorded(tmp_path):
    done = hangscope(*SHOW, env=os.environ | {"PATH": "/nowhere", "XDG_CACHE_HOME": str(tmp_path)})
    assert (done.returncode, done.stdout) == (3, "\n")
    assert "the job runs unrecorded" in done.stderr and "no C compiler" in done.stderr


def test_a_place_that_others_can_change_is_passed_over(tmp_path):
    tmp_path.chmod(0o777)
    done = hangscope(*SHOW, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
    assert done.stdout.endswith("recorder.so\n") and str(tmp_path) not in done.stdout


def test_an_unsafe_library_is_never_preloaded(tmp_path, monkeypatch):
    def installed_in(cache):
        monkeypatch.setattr(library, "_cache_folders", lambda: [cache])
        return library.installed_library()

    tmp_path.chmod(0o1777)
    installed = installed_in(tmp_path / "cache")
    # On another node, anyone can make what lies under such a folder, so the path must be secret.
    secret = installed.parents[1]
    assert len(secret.name) > 16 and secret.parent.stat().st_mode & 0o077 == 0
    assert installed_in(tmp_path / "cache") == installed
    for path in (installed, installed.parent, tmp_path / "cache"):
        path.chmod(0o777)
        with pytest.raises(HangscopeError, match="other users can write there"):
            installed_in(tmp_path / "cache")
        path.chmod(0o700)
    with pytest.raises(HangscopeError, match="a space"):
        installed_in(tmp_path / "my cache")


def test_a_missing_library_leaves_the_job_unrecorded_and_the_report_says_so():
    missing = {"LD_PRELOAD": "/nowhere/libhangscope-recorder.so"}
    with recorded_job(OPENMPI4, "recorder/faults.c", "extra", environment=missing) as job:
        diagnosis = once_hung(job)
    gaps = [gap["what"] for gap in diagnosis["gaps"]]
    assert (
        "ranks 0-2: not recorded, since the recorder was not loaded, or saw no call of MPI" in gaps
    )
    assert diagnosis["findings"][0]["culprits"] == "1"


def test_a_statically_linked_program_runs_unrecorded_and_the_report_says_so():
    require((SYSTEM / "libmpich.a").exists(), "MPICH's static library")
    with recorded_job(MPICH4, "recorder/faults.c", "extra", "6", flags=STATIC_FLAGS) as job:
        gap = "ranks 0-2: not recorded, since MPI is linked into the program statically"
        wait_until(lambda: gap in (each["what"] for each in job.attach()["gaps"]), gap)
