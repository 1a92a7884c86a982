"""Prints a line of JSON for each NVIDIA GPU. It runs apart, since a driver can hang it."""

import sys
from collections.abc import Callable
from typing import Any

import msgspec
import pynvml

from hangscope.model.capture import Gpu

_FAULTS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "has fallen off the bus",
    pynvml.NVML_ERROR_RESET_REQUIRED: "needs a reset",
}


def describe(index: int) -> Gpu:
    faults = []

    def ask(query: Callable[..., Any], *arguments: object) -> Any:
        """Return the answer to a query, or None if this GPU or driver cannot give one."""
        try:
            return query(*arguments)
        except pynvml.NVMLError as error:
            if error.value in _FAULTS:
                faults.append(_FAULTS[error.value])
            return None

    device = ask(pynvml.nvmlDeviceGetHandleByIndex, index)
    if device is None:
        return Gpu(index, fault=next(iter(faults), None))
    name = ask(pynvml.nvmlDeviceGetName, device)
    rates = ask(pynvml.nvmlDeviceGetUtilizationRates, device)
    users = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device) or ()
    since_reset = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    if errors := ask(pynvml.nvmlDeviceGetTotalEccErrors, device, *since_reset):
        faults.append(f"has had {errors} uncorrected memory errors since its last reset")
    pids = tuple(user.pid for user in users)
    return Gpu(index, name or "", rates.gpu if rates else None, pids, next(iter(faults), None))


def main() -> None:
    try:
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            print(msgspec.json.encode(describe(index)).decode(), flush=True)
    except pynvml.NVMLError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
