"""A tracker for Accelerate. Importing this module makes `Accelerator(log_with="eventbus")` work."""

import sys
from typing import Any

from eventbus import Session
from eventbus.adapters._arguments import default_sinks
from eventbus.adapters.loop import Run
from eventbus.extending import RunOptions, require

require("the Accelerate adapter", "huggingface", "accelerate")

from accelerate import tracking  # noqa: E402

__all__ = ["EventBusTracker"]


class EventBusTracker(tracking.GeneralTracker):  # type: ignore[misc]
    """Reports what `accelerator.log` is given, as `Run.record` does. `end_training` ends the run.

    The keywords are those of `eventbus.track`, and come from `init_kwargs={"eventbus": {...}}`.
    """

    name = "eventbus"
    requires_logging_directory = False

    def __init__(
        self, run_name: str | None = None, *, total_steps: int | None = None, start_step: int = 0, **options: Any
    ) -> None:
        self._options = RunOptions(
            **{"name": run_name, "sinks": None if "bus" in options else default_sinks(), **options}
        )
        self._totals = {"total_steps": total_steps, "start_step": start_step}
        self._run: Run | None = None

    @property
    def tracker(self) -> Run:
        """The run, as `accelerator.get_tracker("eventbus", unwrap=True)` gives it."""
        return self._started(None)

    def _started(self, config: object) -> Run:
        if self._run is None:
            self._run = Run(Session(self._options, config=config, can_stop=False, **self._totals))  # type: ignore[arg-type]
        elif config:
            self._run.update_config(config)
        return self._run

    def start(self) -> None:
        """Do nothing. The run starts a moment later, when its configuration is known."""

    def store_init_configuration(self, values: dict[str, Any]) -> None:
        self._started(values)

    def log(self, values: dict[str, Any], step: int | None = None, **kwargs: Any) -> None:
        numbers = {name: value for name, value in values.items() if not isinstance(value, str)}
        self.tracker.record(numbers, step)

    def finish(self) -> None:
        self.tracker.finish()


tracking.LOGGER_TYPE_TO_CLASS.setdefault(EventBusTracker.name, EventBusTracker)
if not hasattr(tracking, "register_tracker_class"):  # older versions accept only names from a fixed list
    _filter = tracking.filter_trackers

    def _with_ours(log_with: Any, *args: Any, **kwargs: Any) -> Any:
        given = log_with if isinstance(log_with, list | tuple) else [log_with]
        others = _filter(log_with and [each for each in given if each != "eventbus"], *args, **kwargs)
        # As a name, so that `init_trackers` makes the tracker with the run's name and options.
        return [*others, "eventbus"] if "eventbus" in given else others

    sys.modules["accelerate.accelerator"].filter_trackers = _with_ours  # type: ignore[attr-defined]
