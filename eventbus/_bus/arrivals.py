"""Corrects a run's times and its end when the device is far behind the host, or has died."""

from dataclasses import dataclass
from typing import Any

from eventbus import events as ev
from eventbus._bus.inbox import Request
from eventbus._capture.deferred import Deferred, LateMetrics
from eventbus._support.warn import warn
from eventbus.events import WENT_WELL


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
    """Tracks the runs whose events have had to wait for a device. Used on the dispatcher's thread."""

    def __init__(self) -> None:
        self.lags: dict[str, _Lag] = {}

    def note_waiting(self, run: str, now: float) -> None:
        self.lags.setdefault(run, _Lag()).behind_at = now

    def time_of(self, run: str, host_time: float) -> float:
        """The time of an event: when the device got to it, which can be later than when the host queued the work."""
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
        elif fields.get("seconds") is not None and kind is not ev.Checkpoint:
            fields["seconds"] = max(0.0, fields["seconds"] + delay - lag.pass_delay)

    def give_up_on(self, run: str, step: int, values: list[Deferred[Any]], last_request: Request | None) -> None:
        """Record that these values will never arrive.

        If the reason is that the run is ending, `last_request` is the request that ends it.
        """
        lag = self.lags.setdefault(run, _Lag())
        if lag.first_lost_step is None:
            lag.first_lost_step = step
        lag.lost_values += sum(each.missing() if isinstance(each, LateMetrics) else 1 for each in values)
        if last_request is not None:
            lag.fault, lag.hangs = last_request.fault, True

    def has_given_up(self, run: str) -> bool:
        return run in self.lags and self.lags[run].first_lost_step is not None

    def never_happened(self, run: str, step: int, *, is_step: bool) -> bool:
        """Whether this step came after a fault. The host may have queued many steps that the device never made."""
        lag = self.lags.get(run)
        if lag is None or lag.fault is None or lag.first_lost_step is None or step <= lag.first_lost_step:
            return False
        if is_step:
            lag.void_steps += 1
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
            if lag.hangs and end.status in WENT_WELL:  # the host finished, but the device may not have
                end = end.model_copy(
                    update={"status": "unknown", "error": ev.ErrorInfo(type="DeviceHang", message=text)}
                )
        else:
            if lag.void_steps:
                text += f", and the {lag.void_steps:,} steps queued after it are left out"
            error = end.error or ev.ErrorInfo(type="RuntimeError", message=lag.fault)
            error = error.model_copy(update={"message": f"{text}: {error.message}"})
            end = end.model_copy(update={"status": "failed", "step": step, "error": error})
        return [
            ev.Alert(run=end.run, time=end.time, step=step, rank=end.rank, rule="device", level="error", text=text),
            end,
        ]
