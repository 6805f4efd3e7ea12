"""A stand-in for a CUDA device: work is queued in order, and runs only when a test says so."""

import threading
from collections import Counter, deque

import torch

from eventbus._capture.cuda import Cuda


class DeviceTensor(torch.Tensor):
    """Claims to be on a GPU, and fails any read from the host."""

    is_cpu = False
    device = torch.device("cuda")

    def item(self):
        raise AssertionError("a read that would wait for the device")

    __float__ = __bool__ = tolist = cpu = item


def on_device(value, dtype=None):
    return torch.as_tensor(value, dtype=dtype).as_subclass(DeviceTensor)


def plain(tensor):
    return tensor.as_subclass(torch.Tensor)


class Event:
    def __init__(self, device):
        self._device, self.time = device, None

    def record(self, stream):
        self.time = None
        self._device.queue("event", lambda: setattr(self, "time", self._device.time))

    def query(self):
        self._device.note_thread()
        return self.time is not None

    def elapsed_time(self, other):
        return (other.time - self.time) * 1000


class SlowDevice(Cuda):
    """`time` is how far the device has got. It starts each piece of work once it is free and the host has queued it."""

    def __init__(self, clock):
        self.clock, self.time = clock, clock()
        self.pending = deque()
        self.capturing = False
        self.error = None
        self.allocations = self.synchronizations = 0
        self.operations = Counter()
        self.calling_threads = set()

    def note_thread(self):
        self.calling_threads.add(threading.current_thread())

    def queue(self, name, work=lambda: None, seconds=0):
        self.note_thread()
        self.operations[name] += 1
        self.pending.append((self.clock(), seconds, work))

    def allocate(self, count, dtype):
        self.note_thread()
        self.allocations += 1
        return torch.empty(count, dtype=getattr(torch, dtype))

    def is_capturing(self):
        self.note_thread()
        return self.capturing

    def stack(self, tensors):
        stacked = torch.empty(len(tensors), dtype=tensors[0].dtype)
        self.queue("stack", lambda: torch.stack(list(map(plain, tensors)), out=stacked))
        return stacked

    def send(self, tensor, destination):
        assert (tensor.dtype, tensor.shape, tensor.requires_grad) == (destination.dtype, destination.shape, False)
        self.queue("copy", lambda: plain(destination).copy_(plain(tensor)))

    def synchronize(self, device):
        self.note_thread()
        self.synchronizations += 1
        self.run()

    def stream(self, device):
        return self

    def new_event(self):
        return Event(self)

    def fault(self, device):
        self.note_thread()
        return self.error

    def run(self, until=float("inf")):
        while self.pending and (done := max(self.time, self.pending[0][0]) + self.pending[0][1]) <= until:
            self.time = done
            self.pending.popleft()[2]()
