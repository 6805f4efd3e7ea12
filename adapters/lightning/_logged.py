"""Reads what a module has passed to `self.log`, each value once.

Lightning's public views will not do. `callback_metrics` keeps stale entries and syncs for each
`prog_bar` metric, and loggers see only some steps. So this reads the loop's result collection.
It never has a value computed, since that can be a collective.
"""

import weakref
from typing import Any, Literal

from eventbus.adapters._private import private

_SO = "what the module passes to self.log is left out"


class Logged:
    def __init__(self, trainer: Any) -> None:
        """Follows the loop that is now active."""
        self._results = private(trainer, "_results", _SO, {})
        self._seen: dict[object, weakref.ref[Any]] = {}

    def _is_new(self, key: object, tensor: Any) -> bool:
        # Each logged value is a new tensor.
        if not hasattr(tensor, "shape") or (key in self._seen and self._seen[key]() is tensor):
            return False
        self._seen[key] = weakref.ref(tensor)
        return True

    def per_batch(self, *, hook: str | None = None, also_reduced: bool = True) -> dict[str, Any]:
        """New values logged with `on_step`, from one hook or from all."""
        values = {}
        for key, item in self._results.items():
            meta = item.meta
            if meta.on_step and hook in (None, meta.fx) and (also_reduced or not meta.on_epoch):
                value = private(item, "_forward_cache", _SO)
                if self._is_new(key, value):
                    values[meta.name] = value
        return values

    def of_loader(self, index: int | None) -> dict[str, Any]:
        """The reduced values of an evaluation's finished loader.

        Pass None for the only loader, or for the values over all.
        """
        values = {item.meta.name: private(item, "_computed", _SO) for item in self._items_of_loader(index)}
        return {name: value for name, value in values.items() if value is not None}

    def weights_of_loader(self, index: int | None) -> dict[str, Any]:
        """How each value of `of_loader` joins the other ranks'."""
        return {item.meta.name: _weight_of(item) for item in self._items_of_loader(index)}

    def _items_of_loader(self, index: int | None) -> list[Any]:
        return [item for item in self._results.values() if item.meta.dataloader_idx == index and not item.has_reset]

    def weights_of_training_epoch(self) -> dict[str, Any]:
        """The same for `of_training_epoch`. Call it while the epoch lasts, since its end resets the batch sizes."""
        return {item.meta.forked_name(False): _weight_of(item) for item in self._results.values() if item.meta.on_epoch}

    def modes(self) -> dict[str, Literal["min", "max"]]:
        """What the torchmetrics objects among them say of themselves."""
        objects = {item.meta.name: item.value for item in self._results.values() if not item.is_tensor}
        said = {name: getattr(each, "higher_is_better", None) for name, each in objects.items()}
        return {name: "max" if is_higher else "min" for name, is_higher in said.items() if is_higher is not None}

    def of_training_epoch(self, trainer: Any) -> dict[str, Any]:
        """The last epoch's reduced values. No hook comes between their reduction and the collection's reset."""
        names = [item.meta.forked_name(False) for item in self._results.values() if item.meta.on_epoch]
        metrics = trainer.callback_metrics if names else {}
        return {name: metrics[name] for name in names if self._is_new((name,), metrics.get(name))}


def _weight_of(item: Any) -> Any:
    """What `sync_dist=True` would have done. With that, and for a torchmetrics metric, the ranks agree already."""
    meta = item.meta
    if not item.is_tensor or meta.sync.should or not meta.on_epoch:
        return 1.0
    if meta.is_mean_reduction:
        return private(item, "cumulated_batch_size", "the ranks count alike in a result", 1.0)
    if meta.is_sum_reduction:
        return "sum"
    return "max" if meta.is_max_reduction else "min"
