"""Short descriptions of a run's state, worded alike in every view."""

from collections.abc import Iterable, Mapping

from eventbus._state.figures import Share
from eventbus._state.rank_figures import RANKS_SAMPLED, WORST, WORST_RANK
from eventbus._state.snapshot import Activity as Activity
from eventbus._state.snapshot import Best, RunState
from eventbus._view import format as fmt
from eventbus._view import ranking
from eventbus.events import ErrorInfo, Event, ModelInfo, RunStart, Status

ENDINGS: dict[Status, str] = {
    "finished": "finished",
    "stopped": "stopped",
    "interrupted": "interrupted",
    "failed": "failed",
    "unknown": "ended, status unknown",
}

_MOST_NAMED = 4
_SYSTEM = {
    "samples_per_second": "{:,.1f} samples/s",
    "tokens_per_second": "{:,.0f} tokens/s",
    "tflops_per_second": "{:,.3g} TFLOP/s",
    "throughput_ranks": "counted on {:.0f} of the ranks",
    "mfu_percent": "MFU {:.1f}%",
    "data_wait_percent": "data wait {:.0f}%",
    "memory_gib": "memory {:.2f} GiB",
    "cpu_percent": "CPU {:.0f}%",
    "gpu_load_percent": "GPU {:.0f}%",
    "gpu_power_watts": "{:.0f} W",
    "gpu_temperature_celsius": "{:.0f} C",
    "gpu_memory_gib": "GPU memory {:.1f} GiB",
    "gpu_memory_total_gib": "GPU size {:.1f} GiB",
    "torch_allocated_gib": "allocated {:.1f} GiB",
    "torch_reserved_gib": "reserved {:.1f} GiB",
    "torch_peak_gib": "peak {:.1f} GiB",
}


def progress(state: RunState, *, eta: bool = True) -> list[str]:
    """Step, epoch, rate and time left, as far as they are known."""
    share = "" if state.fraction is None else f" ({fmt.percent(state.fraction)})"
    parts = [f"step {fmt.out_of(state.step, state.total_steps)}{share}"]
    if state.epoch is not None:
        parts.append(f"epoch {fmt.out_of(state.epoch, state.total_epochs)}")
    if state.rate is not None:
        parts.append(fmt.rate(state.rate))
    if eta and state.eta is not None:
        parts.append(f"ETA {fmt.duration(state.eta)}")
    return parts


def activity(current: Activity) -> str:
    verb = "evaluating" if current.kind == "evaluation" else "predicting"
    return verb if current.split in ("eval", "predict") else f"{verb} {fmt.one_line(current.split)}"


def closing_position(state: RunState) -> str:
    position = f"At step {fmt.out_of(state.step, state.total_steps)}, after" if state.trains else "After"
    return f"{position} {fmt.duration(state.total_elapsed)}"


def source(event: Event, label: str) -> str:
    return f"{label} (rank {event.rank})" if event.rank else label


def best(found: Best, state: RunState) -> str:
    known_from = state._known_from  # noqa: SLF001
    epoch = "" if found.epoch is None else f", epoch {found.epoch}"
    since = f" (since the resume at {known_from})" if known_from else ""
    name = fmt.one_line(ranking.best_name(state) or found.name)
    share = None
    if (extremes := state._saved.figures.of(found.name)) is not None:  # noqa: SLF001
        share = extremes.ranks.low if found.value == extremes.low else extremes.ranks.high
    return f"{name} {fmt.number(found.value)}{of_ranks(share)} at step {found.step}{epoch}{since}"


def of_ranks(share: Share | None) -> str:
    """To follow a value. Empty if that is the whole job's."""
    return "" if share is None else f" ({share[0]:,} of {share[1]:,} ranks)"


def partial(ranks: Mapping[str, int] | None, world_size: int) -> list[str]:
    """Says which values only some ranks reported, as in "loss, lr from 1 of 8 ranks"."""
    by_count: dict[int, list[str]] = {}
    for name, count in (ranks or {}).items():
        by_count.setdefault(count, []).append(name)
    parts = []
    for count, names in sorted(by_count.items())[:_MOST_NAMED]:
        named = ", ".join(fmt.short(name, 32) for name in names[:_MOST_NAMED])
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        parts.append(f"{named}{more} from {count:,} of {world_size:,} ranks")
    return parts


def partial_latest(state: RunState) -> list[str]:
    return partial(state.ranks, state.start.world_size)


def identity(state: RunState) -> list[str]:
    """The run's id and, as far as they are known, its group, tags, scheduler job and commit."""
    start, origin = state.start, state.start.origin
    parts = [f"id {state.id}"]
    if start.group:
        parts.append(f"group {start.group}")
    if start.tags:
        parts.append(f"tags {', '.join(start.tags)}")
    if origin is not None and origin.job_id:
        parts.append(f"job {origin.job_id}")
    if origin is not None and origin.git_commit:
        parts.append(f"commit {origin.git_commit[:10]}{' with changes' if origin.git_dirty else ''}")
    return [fmt.short(part, 100) for part in parts]


def chosen_settings(state: RunState) -> dict[str, object]:
    return chosen_among(fmt.flatten(state.config), state.start)


def chosen_among(settings: Mapping[str, object], start: RunStart) -> dict[str, object]:
    """Those that are not simply the framework's defaults, by dotted name."""
    at_start = fmt.flatten(start.config)
    defaults = set(start.defaults)
    prefixes = tuple(f"{name}." for name in defaults)
    return {
        name: value
        for name, value in settings.items()
        if not (name in defaults or name.startswith(prefixes)) or at_start.get(name, value) != value
    }


def model(info: ModelInfo) -> str:
    return (
        f"{info.parameters:,} parameters, {info.trainable_parameters:,} trainable "
        f"({info.trainable_share * 100:.3g}%), {fmt.size(info.memory_bytes)}"
    )


def system(figures: Mapping[str, float]) -> list[str]:
    parts = []
    for name, words in _SYSTEM.items():
        if name in figures:
            middle, worst = words.format(figures[name]), words.format(figures.get(WORST + name, figures[name]))
            whose = figures.get(WORST_RANK + name)
            parts.append(middle if worst == middle or whose is None else f"{middle} (rank {whose:.0f}: {worst})")
    if (count := figures.get(RANKS_SAMPLED)) is not None:
        parts.append("machine figures of rank 0 alone" if count == 1 else f"middle and worst of {count:,.0f} ranks")
    return parts


def pairs(metrics: Iterable[tuple[str, float]]) -> list[str]:
    return [f"{fmt.short(name, 48)}={fmt.number(value)}" for name, value in metrics]


def error_line(error: ErrorInfo) -> str:
    return f"{error.type}: {error.message}" if error.message else error.type
