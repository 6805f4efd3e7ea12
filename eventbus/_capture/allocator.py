"""What torch's allocator holds, as the training thread last saw it.

Asking the allocator waits for its mutex with the GIL held. `empty_cache` keeps that mutex while a device hangs, so a
thread of ours that asked then would freeze the whole process, its stall alert included.
"""

import sys
from time import monotonic
from typing import Any, NamedTuple

from eventbus._support.threads import on_own_thread
from eventbus._support.warn import Guard


class Reading(NamedTuple):
    time: float
    properties: Any
    """torch's description of the device in use."""
    allocated: int
    reserved: int
    peak: int


latest: Reading | None = None
_guard = Guard("reading torch's memory figures")


def initialized_cuda() -> Any | None:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def device_in_use() -> int | None:
    """The device on which torch holds the most memory. The current device is no guide, as each thread has its own."""
    if (cuda := initialized_cuda()) is None or on_own_thread():
        return None
    reserved, device = max((cuda.max_memory_reserved(index), index) for index in range(cuda.device_count()))
    return int(device) if reserved else None


def read() -> None:
    """Renew `latest`. On a thread of ours this does nothing."""
    global latest
    with _guard:
        if (device := device_in_use()) is not None:
            cuda = sys.modules["torch"].cuda
            sizes = cuda.memory_allocated(device), cuda.memory_reserved(device), cuda.max_memory_allocated(device)
            latest = Reading(monotonic(), cuda.get_device_properties(device), *sizes)
