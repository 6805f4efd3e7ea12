"""A stand-in for a CUDA device: work is queued in order, and runs only when a test says so."""

import threading
from collections import deque

import torch

from eventbus._capture.cuda import Cuda


class DeviceTensor(torch.Tensor):
    """Claims to be on a GPU, and fails any read from the host."""

    is_cpu = False
    device = torch.device("cuda")

    def item(self):
        raise AssertionError("a read that would wait for the device")

    __float__ = __bool__ = tolist = cpu = item


def on_device(value):
    return torch.as_tensor(value).as_subclass(DeviceTensor)


class SlowDevice(Cuda):
    def __init__(self):
        self.stream = deque()
        self.capturing = False
        self.allocations = self.synchronizations = 0
        self.calling_threads = set()

    def allocate(self, count, dtype="float64"):
        self.calling_threads.add(threading.current_thread())
        self.allocations += 1
        return torch.empty(count, dtype=getattr(torch, dtype))

    def is_capturing(self):
        self.calling_threads.add(threading.current_thread())
        return self.capturing

    def send(self, tensor, destination):
        self.calling_threads.add(threading.current_thread())
        source = tensor.detach().as_subclass(torch.Tensor)
        self.stream.append(lambda: Cuda.send(self, source, destination))

    def synchronize(self, device):
        self.calling_threads.add(threading.current_thread())
        self.synchronizations += 1
        self.run()

    def run(self, count=None):
        for _ in range(len(self.stream) if count is None else count):
            self.stream.popleft()()
