"""Keeps each run's record true to its device, which can be far behind the host, or dead."""

from dataclasses import dataclass
from typing import Any

from eventbus import events as ev
from eventbus._capture.deferred import Deferred, LateMetrics
from eventbus._delivery.inbox import Request
from eventbus._support.warn import warn


@dataclass
class _Lag:
    behind_at: float = 0.0
    """The last time at which the device was seen not to have reached the next event."""
    pass_delay: float = 0.0
    first_lost_step: int | None = None
    lost_values: int = 0
    fault: str | None = None
    hangs: bool = False
    void_steps: int = 0


class Arrivals:
    """Used on the dispatcher's thread. It knows only the runs that have had to wait."""

    def __init__(self) -> None:
        self.lags: dict[str, _Lag] = {}

    def note_waiting(self, run: str, now: float) -> None:
        self.lags.setdefault(run, _Lag()).behind_at = now

    def time_of(self, run: str, host_time: float) -> float:
        """An event happens when the device gets to it, and not when the host queues the work."""
        lag = self.lags.get(run)
        if lag is None or host_time >= lag.behind_at:
            if lag is not None:
                lag.behind_at = 0.0  # so that a clock that is set back later holds nothing up
            return host_time
        return lag.behind_at

    def retime(self, kind: Any, fields: dict[str, Any]) -> None:
        traits = getattr(kind, "__traits__", ev.Traits())
        if (lag := self.lags.get(fields["run"])) is None or traits.is_remark:
            return
        delay = self.time_of(fields["run"], fields["time"]) - fields["time"]
        fields["time"] += delay
        if traits.marks_a_pass:
            lag.pass_delay = delay
        elif fields.get("seconds") is not None:
            fields["seconds"] = max(0.0, fields["seconds"] + delay - lag.pass_delay)

    def give_up_on(self, run: str, step: int, values: list[Deferred[Any]], last_request: Request | None) -> None:
        """`last_request` is the one that ends this run, if that is why."""
        lag = self.lags.setdefault(run, _Lag())
        lag.first_lost_step = step if lag.first_lost_step is None else lag.first_lost_step
        lag.lost_values += sum(each.missing() if isinstance(each, LateMetrics) else 1 for each in values)
        if last_request is not None:
            lag.fault, lag.hangs = last_request.fault, True

    def never_happened(self, run: str, step: int, *, is_step: bool) -> bool:
        """After a fault the host may have queued many more steps, none of which the device made."""
        lag = self.lags.get(run)
        if lag is None or lag.fault is None or lag.first_lost_step is None or step <= lag.first_lost_step:
            return False
        lag.void_steps += is_step
        return True

    def last_events(self, end: ev.RunEnd) -> list[ev.Event]:
        """The end, after an alert if the device stopped delivering."""
        lag = self.lags.pop(end.run, None)
        if lag is None or lag.first_lost_step is None:
            return [end]
        step = lag.first_lost_step
        text = f"the device stopped delivering at step {step}"
        if lag.fault is None:
            warn(f"{lag.lost_values:,} values never arrived from their device")
            text += f", and {lag.lost_values:,} values never arrived"
            if lag.hangs and end.status in ("finished", "stopped"):  # the host did, and the device may never have
                end = end.model_copy(
                    update={"status": "unknown", "error": ev.ErrorInfo(type="DeviceHang", message=text)}
                )
        else:
            text += f", and the {lag.void_steps:,} steps queued after it are left out" * bool(lag.void_steps)
            error = end.error or ev.ErrorInfo(type="RuntimeError", message=lag.fault)
            error = error.model_copy(update={"message": f"{text}: {error.message}"})
            end = end.model_copy(update={"status": "failed", "step": step, "error": error})
        return [
            ev.Alert(run=end.run, time=end.time, step=step, rank=end.rank, rule="device", level="error", text=text),
            end,
        ]
