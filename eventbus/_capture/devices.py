"""Snapshots of scalars that live on an accelerator.

A CUDA value is copied into a cell of pinned host memory, on the stream that the caller is using.
The copy is queued behind the work that makes the value and ahead of whatever overwrites it, and
the caller does not wait. The cell starts out holding a marker, so another thread can see the value
arrive by reading memory. It must not use a CUDA event for that: a query from another thread can
abort a graph capture.
"""

import ctypes
import sys
import threading
import weakref
from collections import deque
from typing import Any, NamedTuple

from eventbus._capture.deferred import Deferred, Value

# A NaN whose payload no arithmetic produces, and that no narrower float widens to.
_EMPTY = 0x7FF4_5EED_0B05_E117
_CELLS_PER_BLOCK = 1024


class Unreadable(Exception):
    """A value cannot be recorded. The message completes "skipped, because ..."."""


class _Cell(NamedTuple):
    tensor: Any
    bits: ctypes.c_int64
    number: ctypes.c_double


class Cuda:
    """The device operations that a `Mailbox` needs. Tests put a slow stand-in in its place."""

    def allocate(self, count: int, dtype: str = "float64") -> Any:
        torch = sys.modules["torch"]
        # Cells outlive the block that they are made in, and inference tensors are read-only outside it.
        with torch.inference_mode(False):
            return torch.empty(count, dtype=getattr(torch, dtype), device="cpu", pin_memory=True)

    def is_capturing(self) -> bool:
        return bool(sys.modules["torch"].cuda.is_current_stream_capturing())

    def send(self, tensor: Any, destination: Any) -> None:
        destination.copy_(tensor.detach().reshape(destination.shape).to(destination.dtype), non_blocking=True)

    def synchronize(self, device: Any) -> None:
        sys.modules["torch"].cuda.synchronize(device)


class Mailbox:
    """Hands out cells. They are reused and never freed, since freeing pinned memory is a CUDA call."""

    def __init__(self, backend: Cuda) -> None:
        self.backend = backend
        self.free: deque[_Cell] = deque()
        self._blocks: list[Any] = []
        self._arrays: list[tuple[Any, Deferred[float], weakref.ref[_PostedArray]]] = []

    def post(self, tensor: Any) -> Deferred[float]:
        self._refuse_during_capture()
        cell = self._take()
        cell.bits.value = _EMPTY
        self.backend.send(tensor, cell.tensor)
        return _Posted(self, cell, tensor.device)

    def post_array(self, tensor: Any) -> Deferred[Any]:
        """The copy has arrived once a scalar sent after it has."""
        self._refuse_during_capture()
        # Buffers are held here until their reader is done, so that this thread is the one to free them.
        self._arrays = [entry for entry in self._arrays if entry[2]() is not None or not entry[1].ready()]
        buffer = self.backend.allocate(tensor.numel(), "float32").view(tensor.shape)
        self.backend.send(tensor, buffer)
        receipt = self.post(tensor[(0,) * tensor.ndim])
        posted = _PostedArray(weakref.ref(buffer), receipt)
        self._arrays.append((buffer, receipt, weakref.ref(posted)))
        return posted

    def _refuse_during_capture(self) -> None:
        if self.backend.is_capturing():
            raise Unreadable("a CUDA graph is being captured; log the graph's output after replay()")

    def _take(self) -> _Cell:
        try:
            return self.free.pop()
        except IndexError:
            block = self.backend.allocate(_CELLS_PER_BLOCK)
            self._blocks.append(block)
            for tensor in block.unbind():
                at = tensor.data_ptr()
                self.free.append(_Cell(tensor, ctypes.c_int64.from_address(at), ctypes.c_double.from_address(at)))
            return self._take()


class _Posted(Deferred[float]):
    def __init__(self, mailbox: Mailbox, cell: _Cell, device: Any) -> None:
        self._mailbox, self._cell, self._device = mailbox, cell, device

    def ready(self) -> bool:
        return self._cell.bits.value != _EMPTY

    def read(self) -> float:
        return self._cell.number.value

    def wait(self) -> None:
        if not self.ready():
            self._mailbox.backend.synchronize(self._device)

    def __del__(self) -> None:
        if self.ready():  # otherwise the copy may still land, in a cell that has a new owner
            self._mailbox.free.append(self._cell)


class _PostedArray(Deferred[Any]):
    def __init__(self, buffer: Any, receipt: Deferred[float]) -> None:
        self._buffer, self._receipt = buffer, receipt

    def ready(self) -> bool:
        return self._receipt.ready()

    def read(self) -> Any:
        return self._buffer().numpy().copy()


class _Cloned(Deferred[float]):
    """A private copy on a device with no mailbox. The thread that reads it does the waiting."""

    def __init__(self, tensor: Any) -> None:
        self._value = tensor.detach().clone()
        self._lock = threading.Lock()

    def ready(self) -> bool:
        return True

    def read(self) -> float:
        with self._lock:
            if not isinstance(self._value, float):
                self._value = float(self._value.item())
            return float(self._value)


class JaxCopy(Deferred[float]):
    """A copy, because the next step may donate the array, which deletes it."""

    def __init__(self, array: Any) -> None:
        self._array = (array if array.is_fully_addressable else array.addressable_data(0)).copy()

    def ready(self) -> bool:
        return bool(self._array.is_ready())

    def read(self) -> float:
        return float(self._array.item())

    def wait(self) -> None:
        self._array.block_until_ready()


mailboxes = {"cuda": Mailbox(Cuda())}


def snapshot(tensor: Any) -> Value:
    """Record a one-element torch tensor that is not on the CPU."""
    kind = tensor.device.type
    if kind in mailboxes:
        return mailboxes[kind].post(tensor)
    if kind == "meta":
        raise Unreadable("a meta tensor holds no data")
    if kind == "mps":  # using Metal from a second thread can abort the process
        return float(tensor.item())
    return _Cloned(tensor)
