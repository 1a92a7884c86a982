"""The supported CPUs."""

import platform

from .aarch64 import AARCH64
from .x86_64 import X86_64

ARCHITECTURES = {architecture.name: architecture for architecture in (X86_64, AARCH64)}
# Elsewhere a stop yields no stack, but all that /proc tells is still recorded.
HOST = ARCHITECTURES.get(platform.machine(), AARCH64)
