"""Sends the values of one call off their devices, each kind of device in the way that suits it."""

import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from time import monotonic, sleep
from typing import Any

from eventbus._capture import allocator
from eventbus._capture.cuda import Cuda, Mailbox, Parcel, can_carry, to_numpy
from eventbus._capture.deferred import Deferred, Shipment, Unreadable

mailboxes = {"cuda": Mailbox(Cuda())}

_SECONDS_BETWEEN_LOOKS = 1.0
_LAZY_DEVICES = ("xla", "lazy")
# A lazy graph runs once for each batch, before or after the call that logs it. Two batches later it has run.
_BATCHES_TO_RIPEN = 2

Bundle = dict[Any, tuple[list[str], list[Any]]]
"""The names and tensors that are on one device, by dtype."""


class Devices:
    """Tracks the values that are still on their way from a device. Each run has one, used on the training thread."""

    def __init__(self) -> None:
        self._underway: deque[Deferred[Any]] = deque()
        self._unripe: deque[tuple[int, _Kept]] = deque()
        self._batches = 0
        self._cuda: Any = None
        self._look_at = 0.0
        self._read_memory_at = math.inf

    def watch_memory(self) -> None:
        """Read torch's memory figures now, and after a batch once a second from now on."""
        self._read_memory_at = monotonic() + _SECONDS_BETWEEN_LOOKS
        allocator.read()

    def cuda(self) -> Any:
        """The CUDA device that the run trains on, or None if none is known yet."""
        if self._cuda is None and (now := monotonic()) >= self._look_at:
            self._cuda, self._look_at = allocator.device_in_use(), now + _SECONDS_BETWEEN_LOOKS
        return self._cuda

    def ship_tensors(self, device: Any, bundle: Bundle) -> Shipment:
        names, groups = [], []
        for dtype, (group_names, tensors) in bundle.items():
            names += group_names
            groups.append(tensors if _is_plain(dtype) else [tensor.float() for tensor in tensors])
        parcel: Deferred[Sequence[float]]
        if device.type in mailboxes:
            parcel, self._cuda = mailboxes[device.type].post(groups), device
            self._note(parcel)
        elif device.type == "meta":
            raise Unreadable("a meta tensor holds no data")
        else:
            parcel = self._keep([sys.modules["torch"].stack(group) for group in groups], _as_numbers, device.type)
        return names, parcel

    def keep_array(self, tensor: Any) -> Deferred[Any]:
        """A private copy of a tensor on any device, to be read as a NumPy array."""
        tensor = tensor if _is_plain(tensor.dtype) else tensor.float()
        if tensor.device.type in mailboxes:
            self._note(posted := mailboxes[tensor.device.type].post_array(tensor))
            return posted
        kept = self._keep(tensor.clone(), lambda copy: to_numpy(copy.cpu()), tensor.device.type)
        kept.nbytes = tensor.nbytes
        return kept

    def _keep(self, copies: Any, fetch: Callable[[Any], Any], kind: str) -> "_Kept":
        kept = _Kept(copies, fetch, is_ripe=kind not in _LAZY_DEVICES)
        if kind == "mps":  # using Metal from a second thread can abort the process
            kept.read()
        elif not kept.is_ripe:
            self._unripe.append((self._batches + _BATCHES_TO_RIPEN, kept))
        return kept

    def ship_jax(self, names: list[str], arrays: list[Any]) -> Shipment:
        parcel = _JaxCopies(arrays)
        self._note(parcel)
        return names, parcel

    def _note(self, parcel: Deferred[Any]) -> None:
        underway = self._underway
        while underway and underway[0].ready():
            underway.popleft()
        underway.append(parcel)

    @property
    def has_unripe(self) -> bool:
        return bool(self._unripe)

    def count_batch(self) -> None:
        self._batches += 1
        if monotonic() >= self._read_memory_at:
            self.watch_memory()
        while self._unripe and self._unripe[0][0] <= self._batches:
            self._unripe.popleft()[1].is_ripe = True

    def ripen(self) -> None:
        """Mark all lazy values as readable. Call this when the program is about to wait for the device, or to end."""
        while self._unripe:
            self._unripe.popleft()[1].is_ripe = True

    def wait_for_all(self, patience_seconds: float) -> RuntimeError | None:
        """Wait until all values have arrived, or none has for `patience_seconds`.

        If the device has faulted, return its error at once.
        """
        self.ripen()
        if self._read_memory_at < math.inf:
            allocator.read()  # for the closing figures
        underway, give_up_at = self._underway, monotonic() + patience_seconds
        while True:
            while underway and underway[0].ready():
                underway.popleft()
                give_up_at = monotonic() + patience_seconds
            device = underway[0].device if underway and isinstance(underway[0], Parcel) else self.cuda()
            if device is not None and (fault := mailboxes["cuda"].backend.fault(device)) is not None:
                return fault
            if not underway or monotonic() >= give_up_at:
                return None
            sleep(0.005)


_is_plain = cache(can_carry)


class _Kept(Deferred[Any]):
    """Private copies of tensors on a device other than CUDA. The thread that reads them waits for the device.

    On a lazy device such as XLA, the copies become readable ("ripe") once their graph has run. Reading them earlier
    would run the graph a second time.
    """

    def __init__(self, copies: Any, fetch: Callable[[Any], Any], *, is_ripe: bool) -> None:
        self.is_ripe, self._fetch = is_ripe, fetch
        self._copies, self._is_on_host = copies, False
        self._lock = threading.Lock()

    def ready(self) -> bool:
        return self.is_ripe

    def wait(self) -> None:
        self.is_ripe = True

    def read(self) -> Any:
        with self._lock:
            if not self._is_on_host:
                self._copies, self._is_on_host = self._fetch(self._copies), True
            return self._copies


def _as_numbers(stacks: list[Any]) -> list[float]:
    return [float(value) for stack in stacks for value in (stack.tolist() if len(stack) > 1 else [stack.item()])]


class _JaxCopies(Deferred[Sequence[float]]):
    """Copies of JAX arrays, made in one call. The next step may donate the originals, which deletes them."""

    def __init__(self, arrays: list[Any]) -> None:
        local = [array if array.is_fully_addressable else array.addressable_data(0) for array in arrays]
        try:
            self._arrays = _copier()(local)
        except ValueError:  # they are on different devices
            self._arrays = [array.copy() for array in local]

    def ready(self) -> bool:
        try:
            return all(array.is_ready() for array in self._arrays)
        except RuntimeError:  # reading them will say what went wrong
            return True

    def read(self) -> Sequence[float]:
        return [float(array.item()) for array in self._arrays]

    def wait(self) -> None:
        for array in self._arrays:
            array.block_until_ready()


@cache
def _copier() -> Any:
    return sys.modules["jax"].jit(lambda arrays: [array.copy() for array in arrays])
