"""Words, folders and file endings that are the same at every site, and so reveal nothing."""

import re
from functools import cache
from importlib import resources

from hangscope.analysis.rules.signatures import BUILT_IN, load_folders, log_phrases

_SOFTWARE = (
    r"open-?mpi|ompi|mpich|mvapich|i?mpi|impi-rt|intel|oneapi|cray|hpcx|ucx|libfabric|pmix|slurm"
    r"|slurm-wlm|gcc|llvm|cuda|rocm|nccl|hdf5|netcdf|petsc|boost|python|pytorch|torch|mpi4py"
)
PUBLIC_FOLDER = re.compile(
    r"\.{0,2}|~|usr|local|s?bin|lib(32|64|exec)?|include|share|etc|opt|var|run|tmp|spool|slurmd"
    r"|dev|shm|sys|proc|self|fd|home|[Uu]sers|mnt|scratch|work|projects?|data|lustre|gpfs|nfs"
    r"|apps|sw|software|spack|src|build|release|debug|prov|latest|\.?venv|\.local|envs|c\+\+"
    r"|(site|dist)-packages|lib-dynload|distributed|\w+-linux-gnu|cpulist|\.X11-unix"
    rf"|({_SOFTWARE})(-?\d+(\.\d+){{0,2}}t?)?|\d{{1,4}}(\.\d{{1,3}}){{1,2}}"
)
# Below these, the names are those of installed software.
INSTALLED = re.compile(
    r"^/(usr/)?(lib|lib64|libexec|s?bin|include)/|^/dev/(?!shm/|mapper/|disk/|mqueue/|hugepages/)"
    r"|/(site|dist)-packages/|/lib(64)?/python3\.\d+t?/|/include/c\+\+/"
)
# The kernel's description of the hardware. Its node1 is a NUMA node, whatever the hosts are called.
HARDWARE = re.compile(r"/sys/(devices|class|bus)/[\w.:/-]*")
CODE_FILE = re.compile(
    r".+\.(so(\.\d+)*|a|o|[ch](c|h|pp|xx|\+\+)?|[fF](77|90|95|03|08|or|pp)?|cuh?|py[cx]?|pxi|jl|rs"
    r"|go|S|inc|tcc|sh)"
    r"|tuning_[\w-]+\.dat|slurm-[\d_]+\.out|slurm_script"  # named by Intel MPI and Slurm
)
DATA_ENDING = re.compile(
    r"\.(out|err|log|txt|dat|in|inp|nml|cfg|conf|ini|json|ya?ml|toml|xml|csv|h5|hdf5?|nc|np[yz]"
    r"|pth?|ckpt|pkl|bin|lock|tmp|sbatch|sif|tar|gz|zip|db|sock|pem)\Z"
)
DOCUMENTATION_SITE = re.compile(
    r"((www|docs|software|slurm)\.)?(pytorch\.org|open-mpi\.org|mpich\.org|openucx\.org"
    r"|python\.org|intel\.com|nvidia\.com|schedmd\.com)"
)
# Endings that attributes and files also have count only in a name of three parts.
DOMAIN_NAME = re.compile(
    r"[\w-]+(\.[\w-]+)*\.(com|org|edu|gov|mil|internal|lan|localdomain|corp|example|invalid)"
    r"|[\w-]+(\.[\w-]+)+\.(net|int|io|ai|dev|cloud|local|cluster|test|(?!py|so|sh|cc|cu|gz|in|nc"
    r"|pt|db|jl|rs|go|md|hh|id|to|nn|os|np|fn|op)[a-z]{2})"
)


@cache
def ordinary_words() -> frozenset[str]:
    """With all those that signatures look for in logs."""
    listed = resources.files(__package__).joinpath("ordinary-words.txt").read_text()
    phrases = " ".join(log_phrases(load_folders([BUILT_IN]))).lower()
    return frozenset([*listed.split(), *re.findall(r"[a-z]+", phrases)])
