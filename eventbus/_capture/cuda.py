"""Brings values from a CUDA device to the host without waiting for the device.

The values of one call (a `Parcel`) are copied into pinned host memory (an `_Envelope`), on the caller's stream. The
copy is queued behind the work that makes the values and ahead of whatever overwrites them. One more copy, the receipt,
then sets a flag, so another thread can tell that they have arrived just by reading memory. A CUDA event would not do,
because querying it from another thread can abort a graph capture. So only the training thread ever calls CUDA.
"""

import ctypes
import re
import struct
import sys
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias

from eventbus._capture.deferred import Deferred, Unreadable

_ARENA_BYTES = 2**18
_MOST_SEPARATE_COPIES = 3  # from four values on, one stack and one copy cost less
_CODES = {
    "float64": "d",
    "float32": "f",
    "float16": "e",
    "bfloat16": "H",
    "bool": "?",
    "int64": "q",
    "int32": "i",
    "int16": "h",
    "int8": "b",
    "uint8": "B",
}

_Contents: TypeAlias = tuple[tuple[Any, int], ...]
"""Each dtype in a parcel, and how many values have it."""


class Cuda:
    """Every device operation that we use. Tests put a slow stand-in in its place."""

    def allocate(self, count: int, dtype: str) -> Any:
        torch = sys.modules["torch"]
        # The memory outlives the block that it is made in, and inference tensors are read-only outside it.
        with torch.inference_mode(False):
            return torch.empty(count, dtype=getattr(torch, dtype), device="cpu", pin_memory=True)

    def is_capturing(self) -> bool:
        return bool(sys.modules["torch"].cuda.is_current_stream_capturing())

    def stack(self, tensors: Sequence[Any]) -> Any:
        return sys.modules["torch"].stack(tensors)

    def send(self, tensor: Any, destination: Any) -> None:
        destination.copy_(tensor, non_blocking=True)

    def synchronize(self, device: Any) -> None:
        sys.modules["torch"].cuda.synchronize(device)

    def stream(self, device: Any) -> Any:
        return sys.modules["torch"].cuda.current_stream(device)

    def new_event(self) -> Any:
        return sys.modules["torch"].cuda.Event(enable_timing=True)

    def fault(self, device: Any) -> RuntimeError | None:
        """The error that has stopped the device for good, if one has. This does not wait."""
        try:
            if sys.modules["torch"].cuda.is_initialized() and not self.is_capturing():
                self.stream(device).query()
        except RuntimeError as error:
            return error if re.match("(CUDA|HIP) error", str(error)) else None
        return None


class _Envelope:
    """Pinned memory for a receipt and the values of one parcel. It is reused, since freeing it is a CUDA call."""

    def __init__(self, memory: Any, contents: _Contents) -> None:
        self.receipt = memory[:4].view(sys.modules["torch"].int32)[0]
        self.flag = ctypes.c_int32.from_address(memory.data_ptr())
        self.destinations: list[Any] = []
        self._parts: list[tuple[int, struct.Struct, bool]] = []
        offset = 8
        for dtype, count in contents:
            cells = memory[offset : offset + count * dtype.itemsize].view(dtype)
            self.destinations.append(cells.unbind() if count <= _MOST_SEPARATE_COPIES else cells)
            code = _CODES[str(dtype).removeprefix("torch.")]
            self._parts.append((cells.data_ptr(), struct.Struct(f"={count}{code}"), code == "H"))
            offset += _padded(count * dtype.itemsize)

    def read(self) -> list[float]:
        values: list[float] = []
        for address, packing, is_bfloat16 in self._parts:
            numbers = packing.unpack(ctypes.string_at(address, packing.size))
            if is_bfloat16:  # the upper half of a float32
                widened = struct.pack(f"={len(numbers)}I", *[bits << 16 for bits in numbers])
                numbers = struct.unpack(f"={len(numbers)}f", widened)
            values += map(float, numbers)
        return values


def _padded(size: int) -> int:
    return -(-size // 8) * 8


class Parcel(Deferred[Sequence[float]]):
    __slots__ = ("_backend", "_envelope", "_free", "device")

    def __init__(self, backend: Cuda, device: Any, envelope: _Envelope, free: deque[_Envelope]) -> None:
        self._backend, self.device, self._envelope, self._free = backend, device, envelope, free

    def ready(self) -> bool:
        return self._envelope.flag.value == 1

    def read(self) -> Sequence[float]:
        return self._envelope.read()

    def wait(self) -> None:
        if not self.ready():
            self._backend.synchronize(self.device)

    def __del__(self) -> None:
        if self._envelope.flag.value == 1:  # otherwise the copy may still land, in memory that has a new owner
            self._free.append(self._envelope)


class Mailbox:
    """Serves all runs of a process, which may be on several threads.

    The lock is never held across a copy, since that blocks when the device is far behind.
    """

    def __init__(self, backend: Cuda) -> None:
        self.backend = backend
        self._lock = threading.RLock()  # a signal's handler may log
        self._free: dict[_Contents, deque[_Envelope]] = {}
        self._arenas: list[Any] = []
        self._used = 0
        self._ones: dict[Any, _One] = {}
        self._arrays: list[tuple[Any, Parcel, weakref.ref[_PostedArray]]] = []

    def post(self, groups: Sequence[Sequence[Any]]) -> Parcel:
        """Start copying detached scalar tensors from one device to the host. The tensors of a group share a dtype."""
        self._refuse_during_capture()
        backend, contents = self.backend, tuple([(group[0].dtype, len(group)) for group in groups])
        parcel, envelope = self._new_parcel(contents, groups[0][0])
        for group, destination in zip(groups, envelope.destinations, strict=True):
            if len(group) > _MOST_SEPARATE_COPIES:
                backend.send(backend.stack(group), destination)
            else:
                for tensor, cell in zip(group, destination, strict=True):
                    backend.send(tensor, cell)
        self._sign(parcel, envelope, groups[0][0])
        return parcel

    def post_array(self, tensor: Any) -> Deferred[Any]:
        self._refuse_during_capture()
        # Buffers are held here until their reader is done, so that this thread is the one to free them.
        with self._lock:
            self._arrays = [entry for entry in self._arrays if entry[2]() is not None or not entry[1].ready()]
        buffer = self.backend.allocate(tensor.numel(), str(tensor.dtype).removeprefix("torch.")).view(tensor.shape)
        self.backend.send(tensor, buffer)
        parcel, envelope = self._new_parcel((), tensor)
        self._sign(parcel, envelope, tensor)
        posted = _PostedArray(buffer, parcel)
        with self._lock:
            self._arrays.append((buffer, parcel, weakref.ref(posted)))
        return posted

    def _refuse_during_capture(self) -> None:
        if self.backend.is_capturing():
            raise Unreadable("a CUDA graph is being captured; log the graph's output after replay()")

    def _new_parcel(self, contents: _Contents, sample: Any) -> tuple[Parcel, _Envelope]:
        if (free := self._free.get(contents)) is None:
            free = self._free.setdefault(contents, deque())
        try:
            envelope = free.pop()
        except IndexError:
            envelope = self._new_envelope(contents)
        envelope.flag.value = 0
        return Parcel(self.backend, sample.device, envelope, free), envelope

    def _new_envelope(self, contents: _Contents) -> _Envelope:
        size = 8 + sum(_padded(count * dtype.itemsize) for dtype, count in contents)
        with self._lock:
            if not self._arenas or self._used + size > len(self._arenas[-1]):
                self._arenas.append(self.backend.allocate(max(size, _ARENA_BYTES), "uint8"))
                self._used = 0
            arena, offset = self._arenas[-1], self._used
            self._used += size
        with sys.modules["torch"].inference_mode(False):
            return _Envelope(arena[offset : offset + size], contents)

    def _sign(self, parcel: Parcel, envelope: _Envelope, sample: Any) -> None:
        if (one := self._ones.get(parcel.device)) is None:
            one = self._ones.setdefault(parcel.device, _One(sample, self._new_envelope(()), parcel))
        if one.first_parcel is not None:
            one.fill(self.backend)
        self.backend.send(one.tensor, envelope.receipt)


class _One:
    """A tensor on the device that holds 1. Each receipt is a copy of it.

    The tensor is filled by a copy from the host, because the first launch of a kernel would wait for the device.
    """

    def __init__(self, sample: Any, source: _Envelope, first_parcel: Parcel) -> None:
        torch = sys.modules["torch"]
        with torch.inference_mode(False):
            self.tensor = sample.new_empty((), dtype=torch.int32)
        source.flag.value = 1
        self._source = source
        self.first_parcel: Parcel | None = first_parcel

    def fill(self, backend: Cuda) -> None:
        """Copy the 1 to the device again, until the first receipt proves that it is there.

        Otherwise another stream could read the tensor before the first copy has landed.
        """
        if (first := self.first_parcel) is not None and first.ready():
            self.first_parcel = None
        else:
            backend.send(self._source.receipt, self.tensor)


class _PostedArray(Deferred[Any]):
    def __init__(self, buffer: Any, receipt: Parcel) -> None:
        self._buffer, self._receipt, self.nbytes = weakref.ref(buffer), receipt, buffer.nbytes

    def ready(self) -> bool:
        return self._receipt.ready()

    def read(self) -> Any:
        return to_numpy(self._buffer()).copy()


def to_numpy(tensor: Any) -> Any:
    """For a tensor on the host. NumPy has no bfloat16."""
    return (tensor.float() if tensor.dtype == sys.modules["torch"].bfloat16 else tensor).numpy()


def can_carry(dtype: Any) -> bool:
    return str(dtype).removeprefix("torch.") in _CODES
