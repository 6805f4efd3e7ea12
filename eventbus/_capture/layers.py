"""Measures each parameter's gradient and weight just before the optimizer steps, without waiting for the device."""

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from eventbus._capture.compiler import exempt_from_compiler, never_compiled
from eventbus._capture.devices import mailboxes
from eventbus._capture.sharding import is_dtensor, is_part
from eventbus._state.names import GRADIENT_NORMS, WEIGHT_NORMS
from eventbus._support.warn import Guard

_WRAPPERS = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


class Layers:
    """Hooks into every optimizer's step, since a plain loop tells us of its model and not of its optimizers."""

    def __init__(self, model: Any, every: int, rank: int) -> None:
        torch = sys.modules.get("torch")
        models = model if isinstance(model, list | tuple) else [model]
        if torch is None or not all(isinstance(each, torch.nn.Module) for each in models):
            raise ValueError("layers= needs the torch.nn.Module to measure; pass it as model=")
        self._models = [weakref.ref(each) for each in models]
        self._every, self._rank = every, rank
        self._hook: Any = None
        self._has_own_optimizer = False
        self._guard = Guard("measuring the layers")

    def start(self, next_step: Callable[[], int | None], report: Callable[[Mapping[str, Any]], None]) -> None:
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        self._next_step, self._report = next_step, report
        self._measured: tuple[int, set[int]] = (0, set())
        exempt_from_compiler()
        self._hook = register_optimizer_step_pre_hook(self._before_step)

    def stop(self) -> None:
        if self._hook is not None:
            self._hook.remove()

    def before_report(self, step: int) -> None:
        """Measure now if the optimizer did not step.

        A GradScaler skips the step when a gradient is not finite, which is when the layers matter most.
        """
        if not step % self._every and self._measured[0] != step:
            self._measure(self._trainable(), step)

    @never_compiled
    def _before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        step = self._next_step()
        if step is None or step % self._every:
            return None
        closure = kwargs.get("closure") or (args[1] if len(args) > 1 else None)
        if not callable(closure):
            return self._measure_for(optimizer, step)

        def measuring() -> Any:  # with a closure, as in Lightning, the gradients are not there yet
            loss = closure()
            self._measure_for(optimizer, step)
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": measuring}
        return (args[0], measuring, *args[2:]), kwargs

    @never_compiled
    def _measure_for(self, optimizer: Any, step: int) -> None:
        if own := _parameters_of(optimizer) & {id(each) for _, each in self._parameters()}:
            if not self._has_own_optimizer:  # anything measured so far was for another model's optimizer
                self._has_own_optimizer, self._measured = True, (step, set())
            self._measure(own, step, optimizer)
        elif not self._has_own_optimizer:  # it steps master copies, and the gradients are still in the model
            self._measure(self._trainable(), step, optimizer)

    def _trainable(self) -> set[int]:
        return {id(each) for _, each in self._parameters() if each.requires_grad}

    @never_compiled
    def _measure(self, parameters: set[int], step: int, optimizer: Any = None) -> None:
        if self._measured[0] != step:
            self._measured = step, set()
        stepped = parameters - self._measured[1]
        self._measured[1].update(stepped)
        torch = sys.modules["torch"]
        with self._guard, torch.no_grad():
            if torch.cuda.is_initialized() and mailboxes["cuda"].backend.is_capturing():
                return
            found = [(name, each) for name, each in self._parameters() if id(each) in stepped]
            gradients = {self._named(GRADIENT_NORMS, *each): each[1].grad for each in found if each[1].grad is not None}
            weights = {self._named(WEIGHT_NORMS, *each): each[1] for each in found}
            # A fused optimizer undoes the GradScaler's scale inside its own kernel.
            if metrics := {**_norms(gradients, getattr(optimizer, "grad_scale", None)), **_norms(weights, None)}:
                self._report(metrics)

    def _parameters(self) -> Iterator[tuple[str, Any]]:
        for index, model in enumerate(reference() for reference in self._models):
            if model is None:
                continue
            is_wrapper = type(model).__name__ in ("DistributedDataParallel", "DataParallel")
            prefix = f"{index}." if len(self._models) > 1 else ""
            for name, parameter in (model.module if is_wrapper else model).named_parameters():
                yield prefix + ".".join(part for part in name.split(".") if part not in _WRAPPERS), parameter

    def _named(self, prefix: str, name: str, parameter: Any) -> str:
        return f"{prefix}{name} (part on rank {self._rank})" if is_part(parameter) else f"{prefix}{name}"


def _parameters_of(optimizer: Any) -> set[int]:
    return {id(each) for group in optimizer.param_groups for each in group["params"]}


def _norms(tensors: Mapping[str, Any], scale: Any) -> dict[str, Any]:
    """Compute the norms with one fused call for each device and dtype.

    A sharded tensor gives the norm of this rank's part.
    """
    torch = sys.modules["torch"]
    groups: dict[tuple[Any, Any], dict[str, Any]] = {}
    for name, tensor in tensors.items():
        local = tensor.to_local() if is_dtensor(tensor) else tensor
        if local.layout == torch.strided and local.is_floating_point() and local.numel():
            groups.setdefault((local.device, local.dtype), {})[name] = local
    norms: dict[str, Any] = {}
    for (device, dtype), group in groups.items():
        found = torch._foreach_norm(list(group.values()), 2, dtype=torch.promote_types(dtype, torch.float32))  # noqa: SLF001
        if scale is not None:
            found = (torch.stack(found) / scale.to(device, non_blocking=True).reshape(())).unbind()
        norms.update(zip(group, found, strict=True))
    return {name: norms[name] for name in tensors if name in norms}
