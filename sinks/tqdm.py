"""Progress bars: one for the whole run, and a passing one for evaluation and prediction."""

import re
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import lru_cache
from typing import Any

from pydantic import ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass
from tqdm.std import Bar, tqdm  # type: ignore[attr-defined]

from eventbus import RunState, Sink
from eventbus._view import format as fmt
from eventbus._view import phrases, ranking
from eventbus._view.ansi import cell_len, cropped
from eventbus._view.console import Screen, bar_lock, cursor, print_above_bars, prints, screens_with_bars
from eventbus._view.phrases import Activity
from eventbus.events import Alert, Event

_SHORT_NAMES = {"accuracy": "acc", "learning_rate": "lr", "validation": "val", "perplexity": "ppl"}
_FIELDS = ("name", "epoch", "percent", "bar", "step", "elapsed", "eta", "rate", "metrics")
_BAR = "\0"  # stands for the bar until the rest of the line has been measured
_NARROWEST_BAR = 4
_WIDEST_BAR = 30
_SECONDS_BETWEEN_LOG_LINES = 30.0


class _Row(tqdm):  # type: ignore[type-arg]
    """A line that we compose and tqdm places, so that other bars and `tqdm.write` work with it."""

    monitor_interval = 0
    text = ""

    def __str__(self) -> str:
        return self.text

    def display(self, msg: str | None = None, pos: int | None = None) -> bool | None:
        return False if cursor.is_taken else super().display(msg, pos)

    def clear(self, nolock: bool = False) -> None:
        if not cursor.is_taken:
            super().clear(nolock)

    def show(self, text: str) -> None:
        if text != self.text:
            self.text = text
            self.refresh()


_Row.set_lock(bar_lock())


@dataclass(config=ConfigDict(extra="forbid"))
class TqdmSink(Sink):
    """Live progress bars on standard error."""

    _: KW_ONLY
    refresh_seconds: float = Field(1.0, ge=0, description="time between redraws")
    format: str | None = Field(None, description=f"the line's layout, from {', '.join(f'{{{f}}}' for f in _FIELDS)}")
    short_names: dict[str, str] = Field(default_factory=dict, description="more abbreviations, as {long: short}")
    live: bool | None = Field(None, description="redraw in place; by default only on a terminal")

    event_types = (Alert,)
    replaces_progress_bar = fields_are_options = True

    @field_validator("format")
    @classmethod
    def _check_format(cls, layout: str | None) -> str | None:
        try:
            (layout or "").format(**dict.fromkeys(_FIELDS, ""))
        except (KeyError, IndexError, ValueError, AttributeError) as error:
            raise ValueError(f"cannot use {error}; the fields are {', '.join(_FIELDS)}") from None
        return layout

    def open(self) -> None:
        self.min_interval = self.refresh_seconds
        self._screen = Screen(sys.stderr)
        self._width = self._current_width()
        self._is_live = self._screen.is_terminal if self.live is None else self.live
        self._rows: dict[tuple[str, str], _Row] = {}
        self._runs: set[str] = set()
        self._logged_at: dict[str, float] = {}
        self._names = {**_SHORT_NAMES, **self.short_names}
        self._short = lru_cache(maxsize=64)(self._shortened)
        words = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        self._long_name = re.compile(rf"(?<![^\W_])({words})(?![^\W_])")
        if self._is_live:
            screens_with_bars.append(self._screen)

    def prepare_run(self, run: str) -> None:
        if self._is_live:
            self._runs.add(run)
            prints.hold((id(self), run))

    def write(self, events: Sequence[Event], state: RunState) -> None:
        self._width = self._current_width()
        if self.bus_context.displays == 1:  # otherwise another display tells it in full
            for alert in events:
                if isinstance(alert, Alert):
                    self._print(f"ALERT {fmt.one_line(phrases.source(alert, alert.rule))}: {fmt.lines(alert.text)[0]}")
        if state.end is not None:
            self._remove((state.run, "pass"))
            self._remove((state.run, "run"))
            self._logged_at.pop(state.run, None)
            if state.trains and self.bus_context.displays == 1:  # otherwise it would race the other's summary
                self._print(self._run_line(state))
            self._runs.discard(state.run)
            prints.release((id(self), state.run))
        elif self._is_live:
            self.prepare_run(state.run)  # one that had no start
            self._draw(state)
            self._screen.wait_until_read()
        elif state.elapsed - self._logged_at.setdefault(state.run, 0.0) >= _SECONDS_BETWEEN_LOG_LINES:
            self._logged_at[state.run] = state.elapsed
            self._print(self._pass_line(state.activity, state) if state.activity else self._run_line(state))

    def close(self) -> None:
        for key in list(self._rows):
            self._remove(key)
        for run in tuple(self._runs):
            prints.release((id(self), run))
        if self._is_live:
            screens_with_bars.remove(self._screen)

    def _draw(self, state: RunState) -> None:
        if state.trains:
            self._row((state.run, "run")).show(self._run_line(state))
        if state.activity is None:
            self._remove((state.run, "pass"))
        else:
            self._row((state.run, "pass")).show(self._pass_line(state.activity, state))

    def _row(self, key: tuple[str, str]) -> _Row:
        if key not in self._rows:
            screen: Any = self._screen
            self._rows[key] = _Row(file=screen, leave=False, disable=False, delay=0, nrows=20)
        return self._rows[key]

    def _remove(self, key: tuple[str, str]) -> None:
        if key in self._rows:
            with bar_lock():
                self._rows.pop(key).close()
                self._screen.write("" if cursor.is_taken else "\r")

    def _print(self, line: str) -> None:
        print_above_bars(self._screen, line + "\n")

    def _current_width(self) -> int:
        return (self._screen.width or 121) - 1  # the last column would wrap on some terminals

    def _run_line(self, state: RunState) -> str:
        """Drop the least useful parts until the line fits."""
        fields = _fields(state)
        training, results = self._metrics(state)
        if ranks := state.ranks:
            training.insert(0, f"!{min(ranks.values())}/{state.start.world_size} ranks")
        if state.alerts and state.alerts[-1].level in ("warning", "error"):
            training.insert(0, f"!{fmt.short(state.alerts[-1].rule, 12)}")
        layouts = [self.format] if self.format else _layouts(fields)
        while True:
            fields["metrics"] = " ".join([*training, *results])
            # Beyond the first of each kind, a metric gives way before the layout does.
            few = len(training) + len(results) <= 2
            for layout in layouts if few else layouts[:2]:
                line = layout.format(**fields).rstrip()
                if cell_len(line) + _NARROWEST_BAR <= self._width:
                    return self._with_bar(line, state.fraction)
            if not training and not results:
                return self._with_bar(line, state.fraction)
            if len(training) > len(results):
                training.pop()
            else:
                results.pop()

    def _metrics(self, state: RunState) -> tuple[list[str], list[str]]:
        def shown(pairs: list[tuple[str, float]]) -> list[str]:
            return [f"{self._short(name)}={fmt.number(value)}" for name, value in pairs[:12]]

        return shown(ranking.by_importance(state.training, state)), shown(ranking.results(state))

    def _shortened(self, name: str) -> str:
        return fmt.short(self._long_name.sub(lambda match: self._names[match[0]], name), 24)

    def _pass_line(self, activity: Activity, state: RunState) -> str:
        count = fmt.out_of(activity.batches, activity.total_batches)
        spent = fmt.duration(max(0.0, state.time - activity.start_time))
        label = fmt.clip(phrases.activity(activity), 32)
        if not activity.total_batches:
            return self._with_bar(f"{label} {count} batches [{spent}]", None)
        fraction = activity.batches / activity.total_batches
        return self._with_bar(f"{label} {fmt.percent(fraction):>4}|{_BAR}| {count} [{spent}]", fraction)

    def _with_bar(self, line: str, fraction: float | None) -> str:
        room = max(_NARROWEST_BAR, min(_WIDEST_BAR, self._width - cell_len(line)))
        bar = format(Bar(fraction or 0.0, room, Bar.UTF if self._screen.is_unicode else Bar.ASCII))
        encoding = self._screen.encoding
        return cropped(line.replace(_BAR, bar, 1).encode(encoding, "replace").decode(encoding), self._width)


def _fields(state: RunState) -> dict[str, str]:
    epoch = "" if state.epoch is None else f"Epoch {fmt.out_of(state.epoch, state.total_epochs)}"
    if state.epoch_step is not None:
        epoch += f" ({fmt.out_of(state.epoch_step, state.epoch_steps)})"
    return {
        "name": fmt.short(state.name, 20),
        "epoch": epoch,
        "percent": "" if state.fraction is None else fmt.percent(state.fraction),
        "bar": "" if state.fraction is None else _BAR,
        "step": fmt.out_of(state.step, state.total_steps),
        "elapsed": tqdm.format_interval(state.total_elapsed),
        "eta": "" if state.eta is None else tqdm.format_interval(min(state.eta, 1e9)),
        "rate": "" if state.rate is None else fmt.rate(state.rate).replace(" steps/s", "it/s"),
    }


def _layouts(fields: dict[str, str]) -> list[str]:
    """From the fullest to the barest."""

    def known(**parts: str) -> str:
        return ", ".join(part for field, part in parts.items() if fields[field])

    label = "{epoch}" if fields["epoch"] else "{name}"
    meter = "{percent:>4}|{bar}|" if fields["bar"] else ""
    times = known(elapsed="{elapsed}<{eta}" if fields["eta"] else "{elapsed}", rate="{rate}")
    clock = "ETA {eta}" if fields["eta"] else "{elapsed}"
    step = "" if fields["epoch"] and fields["bar"] else " {step}"
    head = f"{label} {meter}".rstrip()
    return [
        f"{head} {{step}} [{times}] {{metrics}}",
        f"{head}{step} [{times}] {{metrics}}",
        f"{head}{step} {known(elapsed=clock, rate='{rate}').replace(',', '')} {{metrics}}",
        f"{label} {'{percent}' if fields['bar'] else ''}{step} {clock} {{rate}} {{metrics}}",
    ]
