"""Measures a model without reading its weights."""

from typing import Any

from eventbus.events import ModelInfo


def describe_model(model: Any) -> ModelInfo:
    """Count the parameters of anything shaped like a `torch.nn.Module`. Tied weights count once."""
    if not callable(getattr(model, "parameters", None)):
        raise TypeError(f"model must have parameters(), as a torch.nn.Module has; got {type(model).__name__}")
    total = trainable = memory = 0
    for parameter in model.parameters():
        count = _elements(parameter)
        total += count
        trainable += count if parameter.requires_grad else 0
        memory += count * parameter.element_size()
    if hasattr(model, "buffers"):
        memory += sum(_elements(buffer) * buffer.element_size() for buffer in model.buffers())
    name = type(getattr(model, "_orig_mod", model)).__name__
    return ModelInfo(name=name, parameters=total, trainable_parameters=trainable, memory_bytes=memory)


def _elements(tensor: Any) -> int:
    if hasattr(tensor, "ds_numel"):  # ZeRO-3 leaves an empty tensor in the model
        return int(tensor.ds_numel)
    if hasattr(tensor, "materialize"):  # a lazy module's parameter has no shape yet
        return 0
    return int(tensor.numel())
