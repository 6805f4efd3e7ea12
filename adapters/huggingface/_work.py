"""Counts the samples, tokens and FLOPs of a training batch."""

from collections.abc import Mapping
from typing import Any

_MOST_SHAPES = 4096


class WorkCounter:
    def __init__(self) -> None:
        self._flops: dict[tuple[int, ...], float] = {}

    def of(self, trainer: Any, inputs: object) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            return {}
        tensors = {name: each for name, each in inputs.items() if getattr(each, "ndim", 0)}
        name = getattr(trainer.model, "main_input_name", "input_ids")
        if (main := tensors.get(name, next(iter(tensors.values()), None))) is None:
            return {}
        counts: dict[str, Any] = {"samples": len(main)}
        if name == "input_ids" and name in tensors:
            mask = tensors.get("attention_mask")
            counts["tokens"] = mask.sum() if mask is not None and mask.shape == main.shape else main.numel()
        # Trainer's own estimate goes through all the parameters each time.
        if (shape := tuple(main.shape)) not in self._flops:
            self._flops = {} if len(self._flops) >= _MOST_SHAPES else self._flops
            self._flops[shape] = trainer.floating_point_ops(inputs)
        return {**counts, "flops": self._flops[shape] or None}
