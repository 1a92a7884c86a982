"""The frames of MPI libraries, and of all that they load."""

import re

from hangscope.analysis.job.sites import FrameRules, Site, module_name
from hangscope.model.capture import Call, Frame, Stack
from hangscope.model.mpi_activity import is_data_work, is_support_library
from hangscope.model.mpi_names import (
    is_binding_library,
    is_core_library,
    is_profiler_library,
    library_entry,
    mpi_entry,
    mpi_function,
)

_COARRAY_LIBRARY = re.compile(r"lib(icaf|caf\w*)[.-]")
_FUNCTION = re.compile(r"MPI::|sync_images_internal|finalize_internal")
_HEADER = re.compile(r"/include/(openmpi|mpich)/")
_PYTHON_BINDING = re.compile(r"/(site|dist)-packages/mpi4py/")
_PICKLED_REDUCTION = re.compile(
    r"(?:mpi4py_3MPI_\w+omm_\d+|< (?=\w+ \(MPI\.))(allreduce|reduce|scan|exscan) "
)


class MpiFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        if not frame.module:
            return bool(_PYTHON_BINDING.search(frame.file or ""))
        return (
            is_core_library(frame.module)
            or is_binding_library(frame.module)
            or is_profiler_library(frame.module)
            or is_support_library(frame.module)
            or bool(_COARRAY_LIBRARY.match(module_name(frame)))
            or bool(_FUNCTION.match(frame.function or ""))
            or bool(_HEADER.search(frame.file or ""))
            or (not frame.file and mpi_function(frame.function) is not None)
        )

    def call_span(self, native: Stack) -> range | None:
        _, outermost = mpi_entry(native)
        if outermost is None:
            return None
        _, entry = library_entry(native)
        library = native[entry or 0].module
        innermost = next(at for at, frame in enumerate(native) if frame.module == library)
        return range(innermost, outermost + 1)

    def call_of(self, site: Site, recorded: Call | None) -> Call | None:
        """Return the reduction that a send or a receive of mpi4py belongs to.

        mpi4py builds its reductions of Python objects from sends and receives.
        """
        reduction = _PICKLED_REDUCTION.search(site.names)
        if not recorded or not reduction:
            return None
        return Call(f"MPI_{reduction[1].capitalize()}", recorded.communicator)

    def is_working(self, frames: Stack) -> bool:
        return any(map(is_data_work, frames))
