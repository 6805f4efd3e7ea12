"""The only collective that we start. It needs the user to opt in, on every rank."""

import weakref
from typing import Any

from eventbus._capture.deferred import awaited
from eventbus._capture.means import Means
from eventbus._support.rank import process_group

_cpu_groups: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def require_group() -> Any:
    if (distributed := process_group()) is None:
        raise RuntimeError("reduce=True needs torch.distributed; call init_process_group first")
    return distributed


def _cpu_group(distributed: Any) -> Any:
    """A gloo group apart from the trainer's, so that ours neither waits for a GPU nor mixes with gradients."""
    world = distributed.group.WORLD
    if world not in _cpu_groups:
        _cpu_groups[world] = distributed.new_group(backend="gloo")
    return _cpu_groups[world]


def over_all_ranks(means: Means) -> Means:
    """Sums and weights are exchanged, so ranks may differ in their batches and in their metrics."""
    distributed = require_group()
    gathered: list[Any] = [None] * distributed.get_world_size()
    own = {name: (mean, means.weights[name]) for name, mean in awaited(means).items()}
    distributed.all_gather_object(gathered, own, group=_cpu_group(distributed))
    reduced = Means()
    for theirs in gathered:
        for name, (mean, weight) in theirs.items():
            reduced.add({name: mean}, weight)
    return reduced
