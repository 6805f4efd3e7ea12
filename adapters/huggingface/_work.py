"""Counts the samples, tokens and FLOPs of a training batch."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import Trainer

from eventbus.adapters._samples import is_sharded
from eventbus.extending import describe_model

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
            if len(self._flops) >= _MOST_SHAPES:
                self._flops = {}
            self._flops[shape] = self._estimate(trainer, inputs, tensors.get(name))
        return {**counts, "flops": self._flops[shape] or None}

    def _estimate(self, trainer: Any, inputs: Mapping[str, Any], main: Any) -> float:
        """Trainer counts the weights that this rank stores, but under FSDP and ZeRO-3 it computes with all of them."""
        model, is_stock = trainer.model, type(trainer).floating_point_ops is Trainer.floating_point_ops
        if main is None or not is_stock or not hasattr(model, "num_parameters") or not is_sharded(model):
            return float(trainer.floating_point_ops(inputs))
        if (whole := describe_model(model)) is None:
            return 0.0
        tables = [each for each in model.modules() if isinstance(each, torch.nn.Embedding)]
        looked_up = {id(getattr(each, "weight", each)): each.num_embeddings * each.embedding_dim for each in tables}
        return float(6 * main.numel() * (whole.parameters - sum(looked_up.values())))
