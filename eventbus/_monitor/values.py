"""The rules about the values that a run logs."""

import gc
import math
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from statistics import median

from pydantic import Field

from eventbus._monitor.rule import Finding, Rule
from eventbus._state.names import LAYERS, is_loss
from eventbus._state.rows import Block, Item
from eventbus._view import format as fmt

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

    def observe(self, items: Sequence[Item]) -> Iterator[Finding]:
        for block in items:
            if type(block) is Block and (self._open or self._overflows or block.may_hold_nonfinite()):
                indices = {layout: _watched_among(layout.names) for layout in block.distinct}
                for layout, row in zip(block.layouts, block.data, strict=True):
                    if indices[layout]:
                        _, step, *values = layout.unpack(row)
                        yield from self._check(step, {layout.names[at]: values[at] for at in indices[layout]})

    def _check(self, step: int, watched: dict[str, float]) -> Iterator[Finding]:
        bad = sorted((name for name, value in watched.items() if not math.isfinite(value)), key=_is_norm)
        if not bad:
            if any(map(_is_norm, watched)):
                self._overflows = []
            if not self._open.isdisjoint(watched):
                self._finite_steps += 1
            if self._open and self._finite_steps >= _VALUES_TO_RECOVER:
                yield Finding(f"{', '.join(sorted(self._open))} is finite again", "info", step)
                self._open = set()
            return
        self._finite_steps, first = 0, step
        if self._open:
            return
        if _is_norm(bad[0]) and self._scaler_is_in_use():
            self._overflows.append(step)
            if len(self._overflows) < self._SCALER_PATIENCE:
                return
            first = self._overflows[0]
        self._open, self._overflows = {bad[0]}, []
        yield Finding(f"{bad[0]} became {fmt.number(watched[bad[0]])} at step {first}", "error", first)

    def _scaler_is_in_use(self) -> bool:
        if self._has_scaler is None:  # no trainer reports its scaler, so ask the garbage collector, once
            base = getattr(sys.modules.get("torch.amp"), "GradScaler", None)
            kinds = [base, *base.__subclasses__()] if base else []
            found = gc.get_referrers(*kinds) if kinds else []
            self._has_scaler = any(type(each) in kinds and each.is_enabled() for each in found)
        return self._has_scaler


@lru_cache(maxsize=32)
def _watched_among(names: tuple[str, ...]) -> list[int]:
    return [at for at, name in enumerate(names) if (is_loss(name) or _is_norm(name)) and not name.startswith(LAYERS)]


@lru_cache(maxsize=2**15)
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

    def observe(self, items: Sequence[Item]) -> Iterator[Finding]:
        for block in (each for each in items if type(each) is Block):
            for name, (steps, values) in block.columns(self._chosen_among).items():
                if (loss := self._losses.get(name)) is not None:
                    yield from loss.add_all(values, steps)

    def _chosen_among(self, names: tuple[str, ...]) -> list[int]:
        losses = [at for at in _watched_among(names) if is_loss(names[at])]
        if "loss" not in self._losses and "loss" in names:
            self._losses = {"loss": _Loss("loss", self._options)}
        if "loss" not in self._losses:
            for name in (names[at] for at in losses):
                if name not in self._losses and len(self._losses) < self._MOST_NAMES:
                    self._losses[name] = _Loss(name, self._options)
        return [at for at in losses if names[at] in self._losses]


class _Loss:
    """Finds spikes in one loss.

    In a steady curve, a single high value is a spike. In a ragged curve, or one near zero, it takes several.
    """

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

    def add_all(self, values: list[float], steps: list[int]) -> Iterator[Finding]:
        """The limit stays the same until the next refresh, so a calm stretch up to there is taken in one go."""
        at = 0
        while at < len(values):
            stretch = values[at : at + self._until_refresh]
            if self._is_open or not math.isfinite(sum(stretch)) or max(stretch) > self._limit:
                yield from filter(None, map(self._add, stretch, steps[at : at + len(stretch)]))
            else:
                self._add_usual(stretch)
            at += len(stretch)

    def _add_usual(self, values: list[float]) -> None:
        self._above = 0
        self._recent.extend(values)
        self._until_refresh -= len(values)
        if not self._until_refresh:
            self._refresh()

    def _add(self, value: float, step: int) -> Finding | None:
        if not -math.inf < value < math.inf:
            return None
        if value > self._limit:
            return self._add_high(value, step)
        self._add_usual([value])
        if self._is_open:
            self._below += 1
            if self._below >= _VALUES_TO_RECOVER:
                self._is_open = False
                return Finding(f"{self._name} is back at {fmt.number(value)}", "info", step)
        return None

    def _add_high(self, value: float, step: int) -> Finding | None:
        if not self._above:
            self._first_above = step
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
