"""Measures a model without reading its weights."""

import contextlib
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from eventbus._capture.sharding import is_flattened, is_zero_3
from eventbus._state.direction import Mode
from eventbus._support.text import error_text
from eventbus._support.warn import warn
from eventbus.events import ModelInfo


class _Part(NamedTuple):
    identity: int
    elements: int
    is_trainable: bool
    size: int


def describe_model(model: Any) -> ModelInfo | None:
    """The size of a torch or Keras model, a JAX pytree, or a list of them. On failure, this warns and gives None.

    Tied weights count once, and sharded or packed ones in full.
    """
    try:
        parts = {part.identity: part for part in _parts_of(model)}.values()
        models = model if isinstance(model, list | tuple) else [model]
        names = [
            type(getattr(each, "_orig_mod", each)).__name__ for each in models if _is_torch(each) or _is_keras(each)
        ]
        return _info(
            name=", ".join(names[:5]),
            parameters=sum(part.elements for part in parts),
            trainable_parameters=sum(part.elements for part in parts if part.is_trainable),
            memory_bytes=sum(part.size for part in parts),
        )
    except Exception as error:
        warn(f"the model's size is left out: {error_text(error)}")
        return None


def _info(**fields: Any) -> ModelInfo:
    """pydantic 2.9 keeps the variables of the function that first builds a class, so that must not have the model."""
    return ModelInfo(**fields)


def modes_in(model: Any) -> dict[str, Mode]:
    """What a model's metric objects, of torchmetrics or Keras, say of themselves, by the names that they log under."""
    modes: dict[str, Mode] = {}
    with contextlib.suppress(Exception):
        if _is_keras(model):
            for metric in (each for group in model.metrics for each in getattr(group, "metrics", None) or [group]):
                if (direction := getattr(metric, "_direction", None)) is not None:
                    modes[metric.name] = "max" if direction == "up" else "min"
        elif _is_torch(model):
            for path, module in model.named_modules():
                if isinstance(is_higher_better := getattr(module, "higher_is_better", None), bool):
                    modes[path.rpartition(".")[2]] = "max" if is_higher_better else "min"
    return modes


def count_gpus(model: Any) -> int:
    """How many devices of this process a model computes on, as under DataParallel or with its layers spread out."""
    torch = sys.modules.get("torch")
    indices: set[int] = set()
    for each in model if isinstance(model, list | tuple) else [model]:
        if torch is not None and isinstance(each, torch.nn.Module):
            indices.update(parameter.device.index for parameter in each.parameters() if parameter.is_cuda)
            for module in each.modules():
                if isinstance(module, torch.nn.DataParallel):
                    indices.update(module.device_ids)
    return max(1, len(indices))


def _is_keras(model: Any) -> bool:
    return hasattr(type(model), "trainable_weights")


def _is_torch(model: Any) -> bool:
    return callable(getattr(model, "parameters", None))


def _parts_of(model: Any) -> Iterator[_Part]:
    if _is_keras(model):  # checked first, as a Keras model on the torch backend has `parameters` too
        trainable = set(map(id, model.trainable_weights))
        yield from (_array(each, is_trainable=id(each) in trainable) for each in model.weights)
    elif _is_torch(model):
        yield from _torch_parts(model)
    elif hasattr(model, "shape") and hasattr(model, "dtype"):
        yield _array(model, is_trainable=True)
    elif isinstance(model, list | tuple | Mapping):
        for each in model.values() if isinstance(model, Mapping) else model:
            if not isinstance(each, int | float | str | None):
                yield from _parts_of(each)
    else:
        jax = sys.modules.get("jax")
        tree = getattr(model, "params", model)  # a train state also holds the optimizer's moments
        arrays = [each for each in jax.tree_util.tree_leaves(tree) if hasattr(each, "shape")] if jax else []
        if not arrays:
            raise TypeError(
                f"model must have parameters() or be a Keras model or a pytree, and is a {type(model).__name__}"
            )
        yield from _parts_of(arrays)


def _array(array: Any, *, is_trainable: bool) -> _Part:
    count, name = math.prod(array.shape), str(array.dtype)
    bits = next((bits for bits in (64, 32, 16, 8) if str(bits) in name), 8)
    return _Part(id(array), count, is_trainable, count * bits // 8)


def _torch_parts(model: Any) -> Iterator[_Part]:
    for parameter in model.parameters():
        if not is_flattened(parameter):
            stored = _elements(parameter)
            # bitsandbytes packs two weights into each byte.
            count = 2 * stored * parameter.element_size() if _is_packed(parameter) else stored
            yield _Part(id(parameter), count, parameter.requires_grad, stored * parameter.element_size())
    if hasattr(model, "buffers"):
        for buffer in model.buffers():
            yield _Part(id(buffer), 0, False, _elements(buffer) * buffer.element_size())
    if not hasattr(model, "modules"):
        return
    for module in model.modules():
        if (flat := getattr(module, "_flat_param", None)) is not None:
            yield from _flattened(flat)
        elif "qweight" in dict(module.named_buffers(recurse=False)):  # GPTQ and AWQ keep weights as a packed buffer
            yield _Part(id(module), getattr(module, "in_features", 0) * getattr(module, "out_features", 0), False, 0)


def _is_packed(parameter: Any) -> bool:
    return type(parameter).__name__ == "Params4bit" and getattr(parameter, "quant_state", None) is not None


def _flattened(flat: Any) -> Iterator[_Part]:
    """FSDP leaves each rank a shard, and remembers the shapes that it was cut from."""
    shapes = flat._shapes  # noqa: SLF001
    originals = flat._params or [flat] * len(shapes)  # noqa: SLF001
    count = sum(map(math.prod, shapes))
    trainable = sum(math.prod(shape) for shape, each in zip(shapes, originals, strict=True) if each.requires_grad)
    yield _Part(id(flat), trainable, True, count * flat.element_size())
    yield _Part(-id(flat), count - trainable, False, 0)


def _elements(tensor: Any) -> int:
    if is_zero_3(tensor):
        return int(tensor.ds_numel)
    if hasattr(tensor, "materialize"):  # a lazy module's parameter has no shape yet
        return 0
    return int(tensor.numel())
