"""Recognises tensors of which this rank may hold only a part, without importing the libraries that make them."""

from typing import Any

_DTENSOR, _ZERO_3 = "placements", "ds_numel"
_FLATTENED = ("_is_flat_param", "_fsdp_flattened")
MARKS = (_DTENSOR, _ZERO_3, *_FLATTENED)
"""The attributes that give such a tensor away."""


def is_dtensor(tensor: Any) -> bool:
    return hasattr(tensor, _DTENSOR)


def is_zero_3(parameter: Any) -> bool:
    """DeepSpeed's ZeRO-3 leaves an empty tensor in the model, with the true size in `ds_numel`."""
    return hasattr(parameter, _ZERO_3)


def is_flattened(parameter: Any) -> bool:
    """Whether it is a shard of FSDP's flat parameter, or a view of one."""
    return any(hasattr(parameter, mark) for mark in _FLATTENED)


def is_part(parameter: Any) -> bool:
    return is_zero_3(parameter) or is_flattened(parameter) or (is_dtensor(parameter) and not is_replicated(parameter))


def is_replicated(dtensor: Any) -> bool:
    return all(placement.is_replicate() for placement in dtensor.placements)
