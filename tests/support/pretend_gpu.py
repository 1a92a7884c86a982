"""Jobs of the CUDA build of PyTorch on the pretend GPU. See programs/pretend_gpu/README.md."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

import psutil

from support.jobs import LocalJob, end, local_job
from support.tools import HOME, PROGRAMS, require, require_tools, require_x86, run, wait_until
from support.training import SETTINGS, free_port

FOLDER = PROGRAMS / "pretend_gpu"
JOBS = FOLDER / "jobs.py"
CUDA_VENV = HOME / "cuda-venv"  # scripts/set-up --wide makes it
PYTHON = CUDA_VENV / "bin/python"
_LIBRARIES = {
    "cuda": "libcuda.so.1",
    "cudart": "libcudart.pretend.so",
    "nccl": "libnccl.pretend.so",
}
# PyTorch's wheels bring driver_types.h, but not the header that defines these for it.
_MACROS = ("__device_builtin__", "__host__", "__device__", "__builtin_align__(n)", "__align__(n)")


def build_libraries(folder):
    """Build the stand-ins in a folder, and return the variables that make a job use them."""
    require_x86()
    require_tools("gcc")
    headers = next(CUDA_VENV.glob("lib/*/site-packages/nvidia/cu13/include"), None)
    require(headers, "the CUDA build of PyTorch")
    (folder / "crt").mkdir()
    (folder / "crt/host_defines.h").write_text("".join(f"#define {name}\n" for name in _MACROS))
    built = []
    for source, name in _LIBRARIES.items():
        # Without optimisation every frame stays on the stack.
        flags = ["-O0", "-shared", "-fPIC", f"-I{folder}", f"-I{headers}", f"-Wl,-soname,{name}"]
        done = run(["gcc", FOLDER / f"{source}.c", *flags, "-o", folder / name, *built[:1]])
        assert done.returncode == 0, done.stderr
        built.append(str(folder / name))
    return SETTINGS | {"LD_PRELOAD": " ".join(built), "DISABLE_ADDMM_CUDA_LT": "1"}


class ForkedProcess(psutil.Process):
    """A process that the launcher started, with the `poll` of one that we started ourselves."""

    def poll(self):
        return None if self.is_running() else 0


class PretendGpu:
    def __init__(self, launcher, environment):
        self._launcher, self._environment = launcher, environment

    def torchrun(self, *command, ranks=3, environment=None):
        """Like `job`, but under torchrun, where each rank imports PyTorch for itself."""
        options = [
            f"--nproc-per-node={ranks}",
            "--master-addr=127.0.0.1",
            f"--master-port={free_port()}",
        ]
        settings = self._environment | {"PRETEND_GPU_FILE": "device"} | (environment or {})
        return local_job(
            [PYTHON, "-m", "torch.distributed.run", *options, *command], settings, ranks
        )

    @contextlib.contextmanager
    def job(self, *command, ranks=3, environment=None):
        """Run a script with its arguments, until each rank has printed `ready`."""
        with tempfile.TemporaryDirectory(prefix="job-") as name:
            folder = Path(name)
            (folder / "job.log").touch()
            (folder / "pid").touch()
            settings = {"PRETEND_GPU_FILE": f"{name}/device", "MASTER_PORT": str(free_port())}
            request = {
                "command": [str(word) for word in command],
                "ranks": ranks,
                "folder": name,
                "environment": settings | (environment or {}),
            }
            self._launcher.process.stdin.write(json.dumps(request).encode() + b"\n")
            self._launcher.process.stdin.flush()
            pid = wait_until((folder / "pid").read_text, self._launcher.output)
            job = LocalJob(ForkedProcess(int(pid)), folder)
            try:
                job.await_ready(ranks)
                yield job
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(job.process, job.family())


@contextlib.contextmanager
def pretend_gpu():
    """Yield a PretendGpu, which starts jobs quickly."""
    with tempfile.TemporaryDirectory(prefix="pretend-gpu-") as name:
        command, environment = [PYTHON, FOLDER / "launcher.py"], build_libraries(Path(name))
        with local_job(command, environment, 1, stdin=subprocess.PIPE) as launcher:
            yield PretendGpu(launcher, environment)
