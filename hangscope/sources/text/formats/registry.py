"""The text formats, in the order in which a line is offered to them."""

from hangscope.sources.text.formats.ddt import Ddt
from hangscope.sources.text.formats.eu_stack import EuStack
from hangscope.sources.text.formats.forrtl import Forrtl
from hangscope.sources.text.formats.gdb import Gdb
from hangscope.sources.text.formats.gfortran import Gfortran
from hangscope.sources.text.formats.nccl_ras import NcclRas
from hangscope.sources.text.formats.open_mpi_signal import OpenMpiSignal
from hangscope.sources.text.formats.padb import Padb
from hangscope.sources.text.formats.py_spy import PySpy
from hangscope.sources.text.formats.python_traceback import PythonTraceback
from hangscope.sources.text.formats.srun import Srun
from hangscope.sources.text.formats.stat import Stat
from hangscope.sources.text.formats.strace import Strace
from hangscope.sources.text.formats.torchrun import Torchrun
from hangscope.sources.text.stream import TextFormat

FORMATS: tuple[type[TextFormat], ...] = (
    NcclRas,
    Padb,
    Stat,
    Ddt,
    EuStack,
    Gfortran,
    Gdb,
    PySpy,
    PythonTraceback,
    Forrtl,
    OpenMpiSignal,
    Srun,
    Torchrun,
    Strace,
)
