"""The small things that every custom PyTorch trainer needs."""

import contextlib
import gc
import random
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from eventbus.extending import describe_model, find_ranks, is_installed, require

require("eventbus.adapters.pytorch", "torch", "torch")

import torch  # noqa: E402

__all__ = [
    "count_parameters",
    "evaluating",
    "free_gpu_memory",
    "gpu_memory",
    "is_rank_zero",
    "local_rank",
    "rank",
    "seed_everything",
    "without_compile_prefix",
    "world_size",
]

_UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "KB": 10**3, "MB": 10**6, "GB": 10**9}
_COMPILED = re.compile(r"(?<![^.])_orig_mod\.")


class _GpuMemory(NamedTuple):
    allocated: float
    reserved: float
    peak: float


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Put a model in evaluation mode, and then give each submodule its own mode back. Gradients stay on."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield model
    finally:
        for module, training in modes:  # parents come first, and `train` may be overridden
            if module.training != training:
                module.train(training)


def count_parameters(model: torch.nn.Module, *, trainable_only: bool = False) -> int:
    """Tied weights count once, and sharded or packed ones count in full."""
    if (info := describe_model(model)) is None:
        raise TypeError(f"the parameters of a {type(model).__name__} cannot be counted")
    return info.trainable_parameters if trainable_only else info.parameters


def gpu_memory(unit: str = "GiB", device: torch.device | int | None = None) -> _GpuMemory:
    """What torch has `allocated`, `reserved` and at its `peak`. All are 0 until CUDA is in use."""
    if unit not in _UNITS:
        raise ValueError(f"unit must be one of {', '.join(_UNITS)}, not {unit!r}")
    queries = torch.cuda.memory_allocated, torch.cuda.memory_reserved, torch.cuda.max_memory_allocated
    return _GpuMemory(*(query(device) / _UNITS[unit] if _uses_cuda() else 0.0 for query in queries))


def free_gpu_memory() -> None:
    """Collect garbage, and give torch's cached blocks back to the driver."""
    gc.collect()
    if _uses_cuda():
        torch.cuda.empty_cache()


def _uses_cuda() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def seed_everything(seed: int) -> None:
    """Seed Python, NumPy and torch on every device."""
    random.seed(seed)
    torch.manual_seed(seed)
    if is_installed("numpy"):
        import numpy

        numpy.random.seed(seed % 2**32)


def without_compile_prefix(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """A compiled model's state dict, with keys that the plain model loads."""
    return {_COMPILED.sub("", key): value for key, value in state_dict.items()}


def rank() -> int:
    """The global rank: from torch.distributed, else from the launcher, else 0."""
    return find_ranks().rank


def world_size() -> int:
    return find_ranks().world_size


def local_rank() -> int:
    """The rank within this machine, from the launcher."""
    return find_ranks().local_rank


def is_rank_zero() -> bool:
    return rank() == 0
