"""Names, words, folders and file endings that are the same at every site, and so reveal nothing."""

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
    r"|(site|dist)-packages|lib-dynload|distributed|(x86_64|aarch64|powerpc64le)-linux-gnu|cpulist|\.X11-unix"
    rf"|({_SOFTWARE})(-?\d+(\.\d+){{0,2}}t?)?|\d{{1,4}}(\.\d{{1,3}}){{1,2}}"
)
# Below these, the names are those of installed software.
INSTALLED = re.compile(
    r"^/(usr/)?(lib|lib64|libexec|s?bin|include)/|/(site|dist)-packages/"
    r"|/lib(64)?/python3\.\d+t?/|/include/c\+\+/"
)
# The kernel's own names. Its node1 is a NUMA node, whatever the hosts are called.
KERNEL_FILE = re.compile(
    r"(pipe|socket)(:\[\d+\])?|stdin|anon_inode:\[?(event(fd|poll)|timerfd|signalfd|inotify|pidfd"
    r"|infinibandevent|io_uring|perf_event)\]?|/proc/(\d+|self)/(stat|status|maps|mem|fd)"
    r"|/sys/devices/system/(node/node|cpu/cpu)\d+/(cpulist|cpumap|meminfo|distance|online)"
    r"|/dev/(null|zero|u?random|tty|ptmx|pts/|nvidia(ctl|-uvm|-uvm-tools)?|kfd|dri/(card|renderD)"
    r"|xpmem|knem|gdrdrv|infiniband/(uverbs|rdma_cm|umad)|cxi|hfi1_|ipath|kgni|bxi|tofu)\d{0,4}"
)
CODE_FILE = re.compile(
    r".+\.(so(\.\d+)*|a|o|[ch](c|h|pp|xx|\+\+)?|[fF](77|90|95|03|08|or|pp)?|cuh?|py[cx]?|pxi|jl|rs"
    r"|go|S|inc|tcc|sh)"
)
_LIBRARY_FILE = re.compile(
    r"slurm-[\d_]+\.out|slurm_script|impi_patch\.so"
    r"|tuning(_(generic|skx|clx|clx-ap|icx|spr|gnr|knl))(_(shm|ofi|shm-ofi))"
    r"(_(mlx|efa|psm[23]|tcp|verbs|ofi-rxm|tcp-ofi-rxm|verbs-ofi-rxm|hcoll|x1|\d{1,3}))*\.dat"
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
    """Return the words that may be a host's or user's name, but usually are not."""
    phrases = " ".join(log_phrases(load_folders([BUILT_IN]))).lower()
    return _words_in("ordinary-words.txt") | set(re.findall(r"[a-z]+", phrases))


def is_public_name(name: str) -> bool:
    return bool(_public_names().fullmatch(name))


def is_library_term(term: str) -> bool:
    """Whether an identifier has only words from the names in MPI, NCCL and fabric libraries."""
    words = re.findall(r"[a-z]+", term.lower())
    is_identifier = re.fullmatch(r"[A-Za-z0-9_-]+", term) and not re.search(r"\d{4}", term)
    return bool(is_identifier) and _words_in("library-words.txt").issuperset(words)


def is_library_file(name: str) -> bool:
    """Whether Slurm or Intel MPI named this file."""
    return bool(_LIBRARY_FILE.fullmatch(name))


@cache
def _public_names() -> re.Pattern[str]:
    return re.compile("|".join(_words_in("public-names.txt")), re.ASCII)


@cache
def _words_in(file: str) -> frozenset[str]:
    lines = resources.files(__package__).joinpath(file).read_text("utf-8").splitlines()
    return frozenset(word for line in lines if not line.startswith("#") for word in line.split())
