"""Answers scrapes with a bounded number of series."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from eventbus import RunState
from eventbus import events as ev
from eventbus._view import format as fmt
from eventbus._view import ranking

MOST_RUNS, MOST_METRICS, MOST_FIGURES, MOST_RULES = 200, 12, 48, 16
_LONGEST_LABEL = 200
_HELP = {
    "run_info": "1, with the run's status",
    "step": "The updates made so far",
    "planned_steps": "The updates that the run is meant to make",
    "epoch": "The current epoch, from 1",
    "steps_per_second": "The recent rate",
    "eta_seconds": "The time left",
    "seconds_since_step": "The time since the last step, or else since the start, while the run is going",
    "metric": "The latest value of a leading metric",
    "best": "The best value of the monitored metric",
    "system": "The latest system figures. Each name ends in its unit",
    "alerts": "The alerts that this process has seen",
    "left_out": "How many runs, metrics or figures have no series",
}


@dataclass
class _Run:
    state: RunState
    alerts: Counter[tuple[str, str]] = field(default_factory=Counter)
    system: dict[str, float] = field(default_factory=dict)


class Exporter(Collector):
    def __init__(self) -> None:
        self._runs: dict[tuple[str, str], _Run] = {}
        self._runs_left_out: set[int] = set()
        self._lock = threading.Lock()

    def update(self, events: Sequence[ev.Event], state: RunState) -> None:
        """A run keeps its series through its attempts. One that only evaluates it leaves them alone."""
        key = _label(state.name), _label(state.id)
        with self._lock:
            if key not in self._runs and not self._make_room(state):
                self._runs_left_out.add(hash(key))
                return
            self._runs_left_out.discard(hash(key))
            run = self._runs.setdefault(key, _Run(state))
            if state.trains or not run.state.trains:
                run.state = state
            for event in events:
                if isinstance(event, ev.SystemStats):
                    run.system = dict(event.metrics)
                elif isinstance(event, ev.Alert):
                    kind = _label(event.rule), event.level
                    if kind not in run.alerts and len(run.alerts) >= MOST_RULES:
                        kind = "other", event.level
                    run.alerts[kind] += 1

    def _make_room(self, state: RunState) -> bool:
        """The run that ended first gives way. One that is going never does, or its series would come and go."""
        if len(self._runs) < MOST_RUNS:
            return True
        ended = {key: run.state.time for key, run in self._runs.items() if run.state.end is not None}
        if ended:
            del self._runs[oldest := min(ended, key=ended.__getitem__)]
            self._runs_left_out.add(hash(oldest))
        return bool(ended)

    def collect(self) -> Iterator[Metric]:
        families = {
            name: Metric(f"eventbus_{name}", text, "counter" if name == "alerts" else "gauge")
            for name, text in _HELP.items()
        }
        with self._lock:
            families["left_out"].add_sample("eventbus_left_out", {"kind": "runs"}, len(self._runs_left_out))
            for (name, id), run in self._runs.items():
                for family, labels, value in _samples(run, time.time()):
                    if value is not None:
                        sample = "eventbus_alerts_total" if family == "alerts" else f"eventbus_{family}"
                        families[family].add_sample(sample, {"run": name, "id": id, **labels}, value)
        return iter(families.values())


def _samples(run: _Run, now: float) -> Iterator[tuple[str, dict[str, str], float | None]]:
    state = run.state
    yield "run_info", {"status": state.status}, 1
    yield "step", {}, state.step
    yield "planned_steps", {}, state.total_steps
    yield "epoch", {}, state.epoch
    if state.end is None:
        yield "steps_per_second", {}, state.rate
        yield "eta_seconds", {}, state.eta
        yield "seconds_since_step", {}, max(0.0, now - _time_of_last_step(state))
        for name, value in _distinct(run.system, MOST_FIGURES):
            yield "system", {"figure": name}, value
        yield "left_out", {"kind": "figures"}, max(0, len(run.system) - MOST_FIGURES)
    leading = _distinct(dict(ranking.latest(state)), MOST_METRICS)
    for name, value in leading:
        yield "metric", {"metric": name}, value
    yield "left_out", {"kind": "metrics"}, len(state.training) + len(state.evaluated) - len(leading)
    if state.best is not None:
        yield "best", {"metric": _label(ranking.best_name(state) or state.best.name)}, state.best.value
    for (rule, level), count in run.alerts.items():
        yield "alerts", {"rule": rule, "level": level}, count


def _time_of_last_step(state: RunState) -> float:
    return state._saved.progress.pace.stepped_at or state.start.time  # noqa: SLF001


def _distinct(values: dict[str, float], most: int) -> list[tuple[str, float]]:
    """Two names that are cut alike would make Prometheus refuse the scrape."""
    found: dict[str, float] = {}
    for name, value in islice(values.items(), most):
        found.setdefault(_label(name), value)
    return list(found.items())


def _label(text: str) -> str:
    return fmt.short(text, _LONGEST_LABEL)


@cache
def exporter_at(host: str, port: int) -> Exporter:
    """It lasts as long as the process, so that a run's end is still there for the next scrape."""
    registry, exporter = CollectorRegistry(), Exporter()
    registry.register(exporter)
    try:
        start_http_server(port, host, registry)
    except OSError as error:
        raise OSError(error.errno, f"{host}:{port} cannot be listened on: {error.strerror}") from None
    return exporter
