"""Figures about the GPU that this process uses. Nothing here calls CUDA or its allocator, so any thread may ask."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from importlib import import_module
from time import monotonic
from typing import Any

from eventbus._capture import allocator
from eventbus._support.optional import is_installed

GIB = 2**30
_SECONDS_CURRENT = 5.0
# The makers' figures for dense 16-bit arithmetic. The first key that occurs in the device's name is used.
_PEAK_TFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
    "GB200": 2500,
    "B200": 2250,
    "A100": 312,
    "A10": 125,
    "L40S": 362,
    "L4": 121,
    "V100": 125,
    "T4": 65,
    "MI300X": 1307,
}


def peak_tflops() -> float | None:
    if (reading := allocator.latest) is None:
        return None
    name = reading.properties.name
    known = (peak for model, peak in _PEAK_TFLOPS.items() if re.search(rf"(\b|G(?=H)){model}\b", name))
    return None if "MIG" in name else next(known, None)


def torch_figures() -> dict[str, float]:
    """Empty if training has made no batch lately, as old figures would pass for current ones."""
    if (reading := allocator.latest) is None or monotonic() - reading.time > _SECONDS_CURRENT:
        return {}
    return {
        "torch_allocated_gib": reading.allocated / GIB,
        "torch_reserved_gib": reading.reserved / GIB,
        "torch_peak_gib": reading.peak / GIB,
        "gpu_memory_total_gib": reading.properties.total_memory / GIB,
    }


def may_hold_idle_memory() -> bool:
    """Whether this process has a framework that takes more of a device than it needs."""
    return "tensorflow" in sys.modules or allocator.initialized_cuda() is not None


class Nvml:
    def __init__(self, pids: Callable[[], set[int]] = lambda: {os.getpid()}) -> None:
        self._pids = pids
        self._library: Any = None
        self._is_absent = not is_installed("pynvml")

    def figures(self) -> dict[str, float]:
        has_driver = sys.platform != "linux" or os.path.exists("/dev/nvidiactl") or allocator.latest is not None
        if self._library is None and has_driver and not self._is_absent:
            library = import_module("pynvml")
            try:
                library.nvmlInit()
                self._library = library
            except library.NVMLError:  # no driver
                self._is_absent = True
        if (nvml := self._library) is None or (handle := self._handle()) is None:
            return {}
        queries = {
            "gpu_load_percent": lambda: nvml.nvmlDeviceGetUtilizationRates(handle).gpu,
            "gpu_memory_gib": lambda: nvml.nvmlDeviceGetMemoryInfo(handle).used / GIB,
            "gpu_memory_total_gib": lambda: nvml.nvmlDeviceGetMemoryInfo(handle).total / GIB,
            "gpu_power_watts": lambda: nvml.nvmlDeviceGetPowerUsage(handle) / 1000,
            "gpu_temperature_celsius": lambda: nvml.nvmlDeviceGetTemperature(handle, nvml.NVML_TEMPERATURE_GPU),
        }
        figures = {}
        for name, query in queries.items():
            with contextlib.suppress(nvml.NVMLError):  # not every device has every sensor
                figures[name] = float(query())  # type: ignore[no-untyped-call]
        return figures

    def _handle(self) -> Any:
        """Find our GPU by UUID, since NVML and CUDA number devices differently.

        Without torch, find it by process id.
        """
        nvml, reading = self._library, allocator.latest
        uuid = None if reading is None else reading.properties.uuid
        if uuid is not None:
            for kind in ("GPU", "MIG"):
                with contextlib.suppress(nvml.NVMLError):
                    return nvml.nvmlDeviceGetHandleByUUID(f"{kind}-{uuid}")
        for index in range(nvml.nvmlDeviceGetCount()):
            with contextlib.suppress(nvml.NVMLError):
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                if any(each.pid in self._pids() for each in nvml.nvmlDeviceGetComputeRunningProcesses(handle)):
                    return handle
        return None
