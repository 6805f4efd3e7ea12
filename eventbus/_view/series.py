"""What a metric is called in views. `train/` always means the steps' own metrics, however they were logged."""

from eventbus import events as ev

# Adapters and sinks may not import `_state`, so they get these here.
from eventbus._state.names import VALIDATION_SPLITS as VALIDATION_SPLITS
from eventbus._state.names import series_of as series_of

_TRAIN = "train/"
_MOST_OWNERS = 100_000


def without_train(name: str) -> str:
    """A step's metric under the name that an evaluation would give it: `train/loss` and `train_loss` are `loss`."""
    return name[len(_TRAIN) :] if name.startswith((_TRAIN, "train_")) and len(name) > len(_TRAIN) else name


class Tags:
    """Full names for one attempt's metrics, such as `train/loss`, for TensorBoard and the trackers."""

    def __init__(self) -> None:
        self._owners: dict[str, str] = {}
        self._last: tuple[tuple[str, ...], tuple[str, ...]] = (), ()

    def of_training(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if names != self._last[0]:
            self._last = names, tuple(map(self._tag, names))
        return self._last[1]

    def _tag(self, name: str) -> str:
        tag = name if name.startswith(_TRAIN) else _TRAIN + name
        owner = self._owners.setdefault(tag, name) if len(self._owners) < _MOST_OWNERS else self._owners.get(tag, name)
        # A run that logs both `loss` and `train/loss` must not get them on one curve.
        return tag if owner == name else f"{tag}_2"

    def metrics_of(self, event: ev.Step | ev.Log | ev.EvalEnd | ev.PredictEnd | ev.SystemStats) -> dict[str, float]:
        if isinstance(event, ev.Step | ev.Log):
            return dict(zip(self.of_training(tuple(event.metrics)), event.metrics.values(), strict=True))
        prefix = "system" if isinstance(event, ev.SystemStats) else series_of(event.split)
        return {f"{prefix}/{name}": value for name, value in event.metrics.items()}
