"""OpenMP's frames. An idle worker spins, which is no work."""

import re

from hangscope.analysis.job.sites import FrameRules, module_name
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.model.capture import Frame, Stack

_LIBRARY = re.compile(r"lib(gomp|iomp5|omp)[.-]")


class OpenMpFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        is_linked_in = (frame.function or "").startswith(("GOMP_", "__kmp"))
        return is_linked_in or bool(_LIBRARY.match(module_name(frame)))

    def is_idle(self, native: Stack) -> bool:
        return bool(native and _LIBRARY.match(module_name(native[0])))


class OpenMp(Runtime):
    frames = OpenMpFrames()
