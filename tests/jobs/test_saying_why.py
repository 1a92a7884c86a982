"""Real hangs, explained by the user's own call, the source and the variables."""

import json
import os
import shutil
import zipfile

import pytest

from hangscope import load_bundle
from hangscope.model.ranksets import unfold
from support.blanking import overclaims
from support.jobs import local_job, mpi_job
from support.mpis import OPENMPI4, build
from support.tools import (
    PROGRAMS,
    diagnosis_of,
    finding,
    hangscope,
    marked_line,
    outcome,
    require,
    require_tools,
    require_x86,
    run,
)

PARTING = "why/parting.c"
OPTIMISED = ("-g", "-O2", "-lm")
YIELDING = {"OMPI_MCA_mpi_yield_when_idle": "1"}
TIE = "cannot say which side"
SCREEN_LINES = 24


def hang(program, *arguments, flags=OPTIMISED):
    require_x86()
    return mpi_job(OPENMPI4, program, *arguments, ranks=4, flags=flags, environment=YIELDING)


def explained(program, *arguments, flags=OPTIMISED):
    with hang(program, *arguments, flags=flags) as job:
        return job.attach()


def running(executable):
    require_x86()
    command = [OPENMPI4.require().mpiexec, "-n", 4, executable]
    return local_job(command, OPENMPI4.environment | YIELDING, ready=4)


def telling(diagnosis):
    return {
        variable["name"]: {entry["ranks"]: entry["value"] for entry in variable["values"]}
        for variable in diagnosis["variables"]
        if variable["telling"]
    }


def quoted(diagnosis, role):
    lines = (line for listing in diagnosis["source"] for line in listing["lines"])
    return {line["number"] for line in lines if line["role"] == role}


def location(diagnosis, rank):
    return diagnosis["ranks"][rank]["location"]


def prose(diagnosis):
    first = diagnosis["findings"][0]
    return " ".join([first["title"], first["cause"], *first["evidence"], *first["advice"]])


def all_text(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return "".join(archive.read(name).decode() for name in archive.namelist())


@pytest.fixture(scope="module")
def nan_exit(tmp_path_factory):
    """Its diagnosis, and the bundle of a capture without source."""
    bare = tmp_path_factory.mktemp("bare") / "bare.zip"
    with hang(PARTING, "nan_exit") as job:
        diagnosis = job.attach()
        diagnosis_of(
            hangscope("attach", "--pid", job.pid, "--json", "--window=0", "--no-source", "-o", bare)
        )
    return diagnosis, bare


def test_a_rank_that_left_a_loop_on_a_nan(nan_exit):
    diagnosis, _ = nan_exit
    assert outcome(diagnosis) == ("hung", "collective-mismatch", "2")
    assert f"left the loop at parting.c:{marked_line(PARTING, 'loop')}" in diagnosis["summary"]
    assert location(diagnosis, 0)["source"].startswith("MPI_Allreduce(&residual")
    assert quoted(diagnosis, "here") == {marked_line(PARTING, m) for m in ("reduce", "barrier")}
    assert list(telling(diagnosis).items()) == [
        ("residual", {"2": "nan", "0-1,3": str(0.5**7)}),
        ("iteration", {"0-3": "7"}),
    ]
    assert not {"rank", "left", "offset"} & {v["name"] for v in diagnosis["variables"]}


def test_the_answer_fits_a_screen(nan_exit):
    done = hangscope("analyze", nan_exit[0]["bundle"], env=os.environ | {"COLUMNS": "120"})
    assert "nan on rank 2, 0.0078125 on the others" in done.stdout
    assert "while (residual > 1e-8)" in done.stdout
    assert len(done.stdout.splitlines()) <= SCREEN_LINES


def test_less_evidence_never_claims_more(nan_exit):
    capture = load_bundle(nan_exit[0]["bundle"])
    paths = [
        ("nodes", 0, "excerpts", at, "enclosing") for at in range(len(capture.nodes[0].excerpts))
    ]
    assert paths and list(overclaims(capture, paths)) == []


def test_strings_and_arrays_are_never_read(nan_exit):
    names = {name for s in load_bundle(nan_exit[0]["bundle"]).nodes[0].scopes for name in s.names}
    assert "residual" in names and not names & {"password", "table", "name", "argv"}
    assert "hunter848484" not in all_text(nan_exit[0]["bundle"])


def test_source_and_values_stay_private_unless_asked(nan_exit, tmp_path):
    diagnosis, bare = nan_exit
    for name, options in (("public", ()), ("kept", ("--keep-source",))):
        done = hangscope("share", diagnosis["bundle"], "-o", tmp_path / f"{name}.zip", *options)
        assert done.returncode == 0, done.stderr
    public = all_text(tmp_path / "public.zip") + (tmp_path / "public.md").read_text()
    for private in ("residual", "0.0078125", "1e-8"):
        assert private not in public and private not in all_text(bare)
        assert private in (tmp_path / "kept.md").read_text()
    copy = diagnosis_of(hangscope("analyze", tmp_path / "public.zip", "--json"))
    assert (outcome(copy), copy["summary"]) == (outcome(diagnosis), diagnosis["summary"])


@pytest.mark.parametrize(
    ("case", "culprits", "is_tie"),
    [("nan_in_half", "1-2", False), ("extra_round", "2", False), ("skipped_send", "1-2", True)],
)
def test_variables_settle_a_tie_only_where_they_can(case, culprits, is_tie):
    diagnosis = explained(PARTING, case)
    assert outcome(diagnosis)[::2] == ("hung", culprits)
    assert (TIE in prose(diagnosis)) == is_tie


@pytest.mark.parametrize(
    ("case", "culprit", "test"), [("output_step", "0", "guard"), ("early_return", "2", "empty")]
)
def test_what_a_branch_did_is_not_blamed_on_a_loop(case, culprit, test):
    diagnosis = explained(PARTING, case)
    assert outcome(diagnosis)[2] == culprit and "loop" not in prose(diagnosis)
    assert marked_line(PARTING, test) in quoted(diagnosis, "test")
    assert "is_root" not in json.dumps(diagnosis["variables"])


def test_a_root_that_goes_round_once_more():
    diagnosis = explained("extra_gather.c", flags=("-g",))
    assert outcome(diagnosis) == ("hung", "root-stuck-in-gather", "0")
    assert "leave the loop at extra_gather.c" in prose(diagnosis)


def test_nan_loop_and_its_near_miss():
    diagnosis = explained(PARTING, "nan_forever")
    note = finding(diagnosis, "nan-loop")
    assert (diagnosis["verdict"], note["note"], note["culprits"]) == ("progressing", True, "0-3")
    assert f"parting.c:{marked_line(PARTING, 'endless')}" in note["title"]
    assert telling(diagnosis)["part"]["2"] == "nan"
    finite = explained(PARTING, "slow_convergence")
    assert "nan-loop" not in json.dumps(finite["findings"])
    assert finite["verdict"] == "progressing"


def test_a_function_that_ends_in_a_jump_keeps_its_frame():
    at = location(explained(PARTING, "tail_jump"), 1)
    assert (at["function"], at["line"]) == ("synchronise", marked_line(PARTING, "jump"))


def test_a_fortran_module_and_the_lines_that_gfortran_gets_wrong():
    program = "why/converge.f90"
    diagnosis = explained(program, flags=("-g", "-O0"))
    assert location(diagnosis, 2)["line"] == marked_line(program, "finalize")
    assert location(diagnosis, 0)["line"] == marked_line(program, "reduce")
    assert f"loop at converge.f90:{marked_line(program, 'loop')}" in prose(diagnosis)
    assert telling(diagnosis) == {"converged": {"0-1,3": "false"}, "iteration": {"0-1,3": "7"}}
    assert "field" not in json.dumps(diagnosis["variables"])


def test_fortran_calls_with_no_line_of_their_own():
    diagnosis = explained("why/lines.f90", flags=("-g", "-O0"))
    lines = [location(diagnosis, rank)["line"] for rank in range(4)]
    assert lines == [marked_line("why/lines.f90", str(rank)) for rank in range(4)]


def test_a_python_loop():
    diagnosis = explained("why/converge.py")
    assert f"loop at converge.py:{marked_line('why/converge.py', 'loop')}" in diagnosis["summary"]
    assert telling(diagnosis)["residual"] == {"2": "nan", "0-1,3": str(0.5**7)}
    assert "hunter848484" not in all_text(diagnosis["bundle"])
    stacks = hangscope("analyze", diagnosis["bundle"], "--stacks").stdout
    assert "solve at converge.py" in stacks and "__pyx" not in stacks and "_PyObject" not in stacks


def test_a_library_that_is_not_known_and_has_no_symbols():
    library = build("why/mesh_library.c", "mpicc.openmpi", "-O2", "-s", "-shared", "-fPIC")
    diagnosis = explained("why/mesh_user.c", flags=("-g", "-O2", str(library)))
    call = diagnosis["ranks"][1]["call"]
    assert (call["via"], call["name"]) == ("mesh_size", "MPI_Allreduce")
    assert "mesh_size" in diagnosis["summary"] and diagnosis["ranks"][0]["call"]["via"] is None
    assert location(diagnosis, 1)["line"] == marked_line("why/mesh_user.c", "size")


def test_hdf5_is_spoken_of_in_its_own_calls():
    require_tools("pkg-config")
    flags = run(["pkg-config", "--cflags", "--libs", "hdf5-openmpi"]).stdout.split()
    require(flags, "libhdf5-openmpi-dev")
    diagnosis = explained("why/write_skipped.c", flags=("-g", *flags))
    assert outcome(diagnosis) == ("hung", "collective-io", "2")
    assert [rank["call"]["via"] for rank in diagnosis["ranks"][1:3]] == ["H5Dwrite", "H5Fclose"]
    assert "H5Sselect_none" in diagnosis["findings"][0]["advice"][0]
    assert telling(diagnosis) == {"count": {"2": "0", "0-1,3": "1"}}
    stacks = hangscope("analyze", diagnosis["bundle"], "--stacks").stdout
    assert "H5Dwrite in libhdf5" in stacks and "frames in HDF5" in stacks
    assert "H5D__write" not in stacks and "H5D__write" in all_text(diagnosis["bundle"])


def test_without_debug_info_the_location_is_where_the_stacks_part():
    diagnosis = explained("why/commands.cpp", flags=("-O0",))
    assert [group["where"] for group in diagnosis["groups"]] == [
        "app::Write::command under conditional",
        "app::Input::file",
    ]
    assert any("-g" in gap["remedy"] for gap in diagnosis["gaps"])


def test_a_separate_debug_file_and_a_source_that_changes_and_goes(tmp_path):
    require_tools("mpicxx.openmpi", "objcopy")
    source = shutil.copy(PROGRAMS / "why/commands.cpp", tmp_path)
    for command in (
        "mpicxx.openmpi -g commands.cpp -o app",
        "objcopy --only-keep-debug app app.debug",
        "objcopy --strip-all --add-gnu-debuglink=app.debug app",
    ):
        assert run(command.split(), cwd=tmp_path).returncode == 0
    later = (tmp_path / "app").stat().st_mtime + 60
    with running(tmp_path / "app") as job:
        fresh = job.attach()
        os.utime(source, (later, later))
        edited = job.attach()
        os.unlink(source)
        text = " ".join(hangscope("analyze", edited["bundle"]).stdout.split())
        missing = job.attach(window="0")
    assert marked_line("why/commands.cpp", "agree") in quoted(fresh, "test")
    assert telling(fresh)["verbose"] == {"0": "true"}
    for diagnosis in (fresh, edited, missing):  # rank 0 has not come to the declaration of length
        on_rank_0 = {
            variable["name"]
            for variable in diagnosis["variables"]
            if any(0 in unfold(entry["ranks"]) for entry in variable["values"])
        }
        assert "verbose" in on_rank_0 and "length" not in on_rank_0
    assert [d["source"][0]["is_newer"] for d in (fresh, edited)] == [False, True]
    assert (
        "commands.cpp is newer than the program" in text and "MPI_Barrier(MPI_COMM_WORLD)" in text
    )


def test_source_is_found_from_another_folder_and_can_be_pointed_at(tmp_path):
    require_tools("mpicc.openmpi")
    (tmp_path / "build/src").mkdir(parents=True)
    shutil.copy(PROGRAMS / "extra_gather.c", tmp_path / "build/src")
    command = ["mpicc.openmpi", "-g", "src/extra_gather.c", "-o", "../app"]
    assert run(command, cwd=tmp_path / "build").returncode == 0
    with running(tmp_path / "app") as job:
        in_place = job.attach(window="0")
        (tmp_path / "build").rename(tmp_path / "moved")
        lost = job.attach(window="0")
        pointed = job.attach("--source-dir", tmp_path / "moved", window="0")
    for found in (in_place, pointed):
        assert "MPI_Gather" in location(found, 0)["source"] and found["gaps"] == []
    (gap,) = lost["gaps"]
    assert f"{tmp_path}/build/src/extra_gather.c" in gap["what"] and "--source-dir" in gap["remedy"]


def test_an_mpmd_job_names_its_programs_and_quotes_its_last_output():
    (program,) = OPENMPI4.command("extra_gather.c")
    parts = ["-n", 1, program, "--grid", 8, "-v", ":", "-n", 2, program, "--grid", 16, "-v"]
    with local_job([OPENMPI4.mpiexec, *parts], OPENMPI4.environment | YIELDING, ready=3) as job:
        log = job.folder / "job.log"
        with log.open("a") as file:
            file.write("Waiting for input...\n")
        os.utime(log, (0, log.stat().st_mtime - 600))
        diagnosis = job.attach(window="0")
    assert diagnosis["programs"] == [
        {"ranks": "0", "command": "extra_gather --grid 8"},
        {"ranks": "1-2", "command": "extra_gather --grid 16"},
    ]
    screen = " ".join(hangscope("analyze", diagnosis["bundle"]).stdout.split())
    assert "Waiting for input... (job.log, written 10 min ago)" in screen
    assert "ranks 1-2: extra_gather --grid 16" in screen


def test_an_old_pointer_is_not_shown_as_a_real_but_a_tiny_real_is():
    diagnosis = explained("why/stale_real.c", flags=("-g", "-O0"))
    values = {variable["name"]: variable["values"] for variable in diagnosis["variables"]}
    assert "1" in [entry["ranks"] for entry in values["step"]]
    assert "1" not in [entry["ranks"] for entry in values.get("x", [])]
