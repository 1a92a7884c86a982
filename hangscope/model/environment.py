"""The allowlist of environment variables that a capture may hold."""

import re
from collections.abc import Mapping

_ALLOWED = re.compile(
    r"(I_MPI|OMPI_MCA|PMIX_MCA|PRTE_MCA|MPICH|MPIR_CVAR|MV2|MVP|HYDRA|FI|UCX|UCC|HCOLL|PSM[23]?"
    r"|NCCL|GLOO|TORCH_(NCCL|DISTRIBUTED|CPP)|OMP|KMP|GOMP|MKL|OPENBLAS|MPI4PY|FOR_COARRAY|ROMIO)_\w+"
    r"|LD_PRELOAD|LD_LIBRARY_PATH|LOADEDMODULES|CUDA_VISIBLE_DEVICES|HDF5_USE_FILE_LOCKING"
    r"|(SLURM_)?HANGSCOPE_RECORD"
    r"|MASTER_ADDR|MASTER_PORT|WORLD_SIZE|PYTHONUNBUFFERED|GFORTRAN_UNBUFFERED_ALL"
    r"|SLURM_(MPI_TYPE|CPUS_ON_NODE|CPUS_PER_TASK|TASKS_PER_NODE|KILL_BAD_EXIT)",
    re.ASCII,
)
# Credentials, and what launchers set anew for each rank, which would defeat sharing one copy.
_DENIED = re.compile(
    r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|COOKIE|PRECONDITION_TRANSPORTS|_URI\d*$|UUID"
    r"|^OMPI_MCA_(ORTE|ESS)_|^I_MPI_(INFO|PIN_(INFO|MAP))|RANK|LOCALID",
    re.IGNORECASE,
)
MAX_VALUE_LENGTH = 2000


def allowed_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value[:MAX_VALUE_LENGTH]
        for name, value in sorted(environment.items())
        if _ALLOWED.fullmatch(name) and not _DENIED.search(name)
    }
