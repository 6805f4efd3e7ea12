"""The rules about the values that a run logs."""

import gc
import math
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from statistics import median

from pydantic import Field

from eventbus._monitor.rule import Finding, Rule
from eventbus._view import format as fmt
from eventbus.events import Event, Log, Step

_VALUES_TO_RECOVER = 10


class Nonfinite(Rule):
    name = "nonfinite"
    # A gradient scaler overflows now and then by design, and halves its scale until that stops.
    _SCALER_PATIENCE = 30

    def __init__(self, options: Rule.Options) -> None:
        self._open: set[str] = set()
        self._finite_steps = 0
        self._overflows: list[int] = []
        self._has_scaler: bool | None = None

    def observe(self, events: Sequence[Event]) -> Iterator[Finding]:
        for event in events:
            if (type(event) is Step or type(event) is Log) and (
                self._open or self._overflows or not math.isfinite(sum(event.metrics.values()))
            ):
                yield from self._check(event)

    def _check(self, event: Step | Log) -> Iterator[Finding]:
        watched = {name: value for name, value in event.metrics.items() if _is_loss(name) or _is_norm(name)}
        bad = sorted((name for name, value in watched.items() if not math.isfinite(value)), key=_is_norm)
        if not bad:
            self._overflows = [] if any(map(_is_norm, watched)) else self._overflows
            self._finite_steps += not self._open.isdisjoint(watched)
            if self._open and self._finite_steps >= _VALUES_TO_RECOVER:
                yield Finding(f"{', '.join(sorted(self._open))} is finite again", "info", event.step)
                self._open = set()
            return
        self._finite_steps, first = 0, event.step
        if self._open:
            return
        if _is_norm(bad[0]) and self._scaler_is_in_use():
            self._overflows.append(event.step)
            if len(self._overflows) < self._SCALER_PATIENCE:
                return
            first = self._overflows[0]
        self._open, self._overflows = {bad[0]}, []
        yield Finding(f"{bad[0]} became {fmt.number(watched[bad[0]])} at step {first}", "error", first)

    def _scaler_is_in_use(self) -> bool:
        if self._has_scaler is None:  # no trainer tells us, and asking the collector once is cheap enough
            base = getattr(sys.modules.get("torch.amp"), "GradScaler", None)
            kinds = [base, *base.__subclasses__()] if base else []
            found = gc.get_referrers(*kinds) if kinds else []
            self._has_scaler = any(type(each) in kinds and each.is_enabled() for each in found)
        return self._has_scaler


@lru_cache(maxsize=1024)
def _is_loss(name: str) -> bool:
    """Not bookkeeping such as `best_loss`, which starts at infinity, or `loss_scale`."""
    words = re.split(r"[^a-z]+", name.lower())
    return "loss" in name.lower() and {"best", "min", "lowest", "scale", "weight"}.isdisjoint(words)


@lru_cache(maxsize=1024)
def _is_norm(name: str) -> bool:
    return "grad" in name.lower() and "norm" in name.lower()


class Spike(Rule):
    """Watches `loss` or, if a run has none, its first few metrics with that word in their name."""

    name = "spike"
    _MOST_NAMES = 4

    class Options(Rule.Options):
        ratio: float = Field(2.0, gt=1)
        spreads: float = Field(3.0, ge=0)

    def __init__(self, options: Options) -> None:
        self._options = options
        self._losses: dict[str, _Loss] = {}

    def observe(self, events: Sequence[Event]) -> Iterator[Finding]:
        losses = self._losses
        for event in events:
            if type(event) is Step or type(event) is Log:
                if "loss" not in losses:
                    self._choose_from(event.metrics)
                for name, loss in losses.items():
                    value = event.metrics.get(name, math.nan)
                    if -math.inf < value < math.inf and (finding := loss.add(value, event.step)):
                        yield finding

    def _choose_from(self, metrics: dict[str, float]) -> None:
        if "loss" in metrics:
            self._losses.clear()
        for name in ["loss"] if "loss" in metrics else metrics:
            if name not in self._losses and len(self._losses) < self._MOST_NAMES and _is_loss(name):
                self._losses[name] = _Loss(name, self._options)


class _Loss:
    """One steady value out of line is a spike. In a ragged curve, or one near zero, it takes several."""

    _WINDOW, _FIRST_CHECK = 200, 30
    _RAGGED_PATIENCE = 5
    _NEW_NORMAL = 500

    def __init__(self, name: str, options: Spike.Options) -> None:
        self._name, self._options = name, options
        self._recent: deque[float] = deque(maxlen=self._WINDOW)
        self._until_refresh = self._FIRST_CHECK
        self._initial: float | None = None
        self._level, self._limit, self._extreme = 0.0, math.inf, math.inf
        self._patience = 1
        self._above = self._below = self._first_above = 0
        self._is_open = False

    def add(self, value: float, step: int) -> Finding | None:
        if value > self._limit:
            return self._add_high(value, step)
        self._above = 0
        self._recent.append(value)
        self._until_refresh -= 1
        if not self._until_refresh:
            self._refresh()
        if self._is_open:
            self._below += 1
            if self._below >= _VALUES_TO_RECOVER:
                self._is_open = False
                return Finding(f"{self._name} is back at {fmt.number(value)}", "info", step)
        return None

    def _add_high(self, value: float, step: int) -> Finding | None:
        self._first_above = self._first_above if self._above else step
        self._above, self._below = self._above + 1, 0
        if self._above >= self._NEW_NORMAL:
            self._recent.clear()
            self._limit, self._until_refresh, self._is_open = math.inf, self._FIRST_CHECK, False
        elif not self._is_open and (self._above >= self._patience or value > self._extreme):
            self._is_open = True
            jump = f"from about {fmt.number(self._level)} to {fmt.number(value)}"
            return Finding(f"{self._name} jumped {jump}, starting at step {self._first_above}", step=self._first_above)
        return None

    def _refresh(self) -> None:
        if self._initial is None:
            self._initial = median(list(self._recent)[:5])
        ordered = sorted(self._recent)
        low, level, high = ordered[0], ordered[len(ordered) // 2], ordered[-1]
        self._level, self._until_refresh = level, len(ordered) // 4
        self._limit = max(
            high + self._options.spreads * max(high - level, level - low),
            level + (self._options.ratio - 1) * abs(level),
            level + (self._initial - level) / 4,  # near zero, a rise that undoes little of the progress is noise
        )
        is_steady = high - level < abs(level) and abs(level) > abs(self._initial) / 100
        self._patience = 1 if is_steady else self._RAGGED_PATIENCE
        self._extreme = level + 10 * max(self._limit - level, abs(self._initial))
