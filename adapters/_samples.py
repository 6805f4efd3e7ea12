"""Picks one example from the batches of an evaluation, and shows what the model makes of it."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

Sampler: TypeAlias = Callable[[Any, Any], Sequence[object] | None]
"""Takes the model and a batch of one example. Gives input, output and, if known, what was expected."""

_SHARD_MARKS = ("placements", "ds_numel", "_is_flat_param", "_fsdp_flattened")


class ExamplePicker:
    """Watches batches go by, so that no data set is indexed or iterated a second time."""

    def __init__(self) -> None:
        self._random = random.Random()
        self._seen = 0
        self._example: Any = None

    def offer(self, batch: Any) -> None:
        size = _rows_in(batch)
        self._seen += size or 1
        if self._random.randrange(self._seen) < (size or 1):
            self._example = _row(batch, self._random.randrange(size), size) if size else batch

    def take(self) -> Any:
        example, self._example, self._seen = self._example, None, 0
        return example


def _rows_in(batch: Any) -> int | None:
    if isinstance(batch, sys.modules["torch"].Tensor):
        return len(batch) if batch.ndim else None
    if isinstance(batch, Mapping):
        batch = batch.values()
    elif not isinstance(batch, list | tuple):
        return None
    return next(filter(None, map(_rows_in, batch)), None)


def _row(batch: Any, index: int, size: int) -> Any:
    if isinstance(batch, sys.modules["torch"].Tensor):
        return batch[index : index + 1].clone() if batch.ndim and len(batch) == size else batch
    if isinstance(batch, Mapping):
        return {key: _row(part, index, size) for key, part in batch.items()}
    if not isinstance(batch, list | tuple):
        return batch
    if _rows_in(batch) is None:  # such as a batch of strings
        return batch[index : index + 1] if len(batch) == size else batch
    parts = [_row(part, index, size) for part in batch]
    return type(batch)(*parts) if hasattr(batch, "_fields") else parts


def is_sharded(model: Any) -> bool:
    """Whether a forward pass needs the other ranks: ZeRO-3, DTensors or FSDP."""
    return any(hasattr(parameter, mark) for parameter in model.parameters() for mark in _SHARD_MARKS)


def run_sampler(sampler: Sampler, model: Any, example: Any) -> Sequence[object] | None:
    from eventbus.adapters.pytorch import evaluating  # only now, as Keras needs no torch

    with evaluating(model), sys.modules["torch"].no_grad(), _random_state_kept(model):
        return sampler(model, example)


@contextlib.contextmanager
def _random_state_kept(model: Any) -> Iterator[None]:
    devices = {parameter.device for parameter in model.parameters() if not parameter.is_cpu}
    kind = next((device.type for device in devices), "cuda")
    numpy = sys.modules.get("numpy")
    states = random.getstate(), numpy and numpy.random.get_state()
    try:
        with sys.modules["torch"].random.fork_rng([device.index or 0 for device in devices], device_type=kind):
            yield
    finally:
        random.setstate(states[0])
        if numpy:
            numpy.random.set_state(states[1])
