"""What the user chooses for a run, whichever adapter they use."""

import dataclasses
import math
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from eventbus._bus.bus import Bus, channels
from eventbus._bus.files import JsonlSink
from eventbus._bus.registry import Sinks, make_sinks
from eventbus._bus.uploads import local_target
from eventbus._capture.model import modes_in
from eventbus._monitor.options import Alerts, rule_options
from eventbus._state.direction import Mode, beyond_names, mode_by_name
from eventbus._state.names import bare_name
from eventbus._support.config import plain_config
from eventbus._support.inherited import id_from_environment, inherited
from eventbus._support.warn import Guard
from eventbus._view.paths import default_folder

Folder = str | os.PathLike[str] | Literal[False] | None

_SYSTEM_SECONDS = 10.0
_LAYER_STEPS = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The arguments that `track` and `attach` share, checked. An adapter passes them on to each `Session`.

    The options can be pickled. A bus cannot leave its process, so the copy holds the bus's sinks instead of the bus.
    """

    name: str | None = None
    sinks: Sinks = None
    bus: Bus | None = None
    id: str | int | None = None
    group: str | None = None
    tags: str | Iterable[str] = ()
    show: str | Iterable[str] = ()
    config: object = None
    monitor: str | None = None
    mode: Literal["min", "max"] | None = None
    rank: int | None = None
    alerts: Alerts = True
    system: bool | float = True
    sync_stop: bool = False
    """Has no effect. Programs pass it."""
    layers: bool | int = False
    peak_tflops: float | None = None
    folder: Folder = None
    output: bool = True
    is_automatic: bool = False
    """Set by `eventbus run`. An adapter should then keep any settings that the script has given it itself."""

    def __post_init__(self) -> None:
        if self.bus is not None and self.sinks is not None:
            raise ValueError("pass sinks or bus, not both: a bus already has its sinks")
        if self.bus is not None and not isinstance(self.bus, Bus):
            raise TypeError(f"bus must be an eventbus.Bus, not {type(self.bus).__name__}")
        if self.id is not None and (not isinstance(self.id, str | int) or not 0 < len(str(self.id)) <= 200):
            raise ValueError(f"id must be a text of 1 to 200 characters, not {self.id!r:.80}")
        if self.mode not in ("min", "max", None):
            raise ValueError(f"mode must be 'min' or 'max', not {self.mode!r}")
        if not isinstance(self.system, int | float) or not (self.system is False or 0 < self.system < 1e6):
            raise ValueError(f"system must be True, False or the seconds between samples, not {self.system!r}")
        if not isinstance(self.layers, int) or self.layers < 0:
            raise ValueError(f"layers must be True, False or the steps between measurements, not {self.layers!r}")
        if self.peak_tflops is not None and not (
            isinstance(self.peak_tflops, int | float) and 0 < self.peak_tflops < math.inf
        ):
            raise ValueError(f"peak_tflops must be a number above 0, not {self.peak_tflops!r}")
        if not (
            self.folder is None or self.folder is False or (isinstance(self.folder, str | os.PathLike) and self.folder)
        ):
            raise ValueError(f"folder must be a path or a URL, or False to record nothing, not {self.folder!r:.80}")
        if not isinstance(self.output, bool):
            raise ValueError(f"output must be True or False, not {self.output!r:.80}")
        rule_options(self.alerts)
        ready = {
            "tags": _texts("tags", self.tags),
            "show": _texts("show", self.show),
            "config": plain_config(self.config),
        }
        vars(self).update(ready, sinks=None if self.bus else make_sinks(self.sinks))

    @property
    def replaces_progress_bar(self) -> bool:
        """Whether a sink shows progress on the screen, so that the framework's own bar should step aside."""
        return any(sink.replaces_progress_bar for sink in self._all_sinks())

    @property
    def is_strict(self) -> bool:
        """Whether the bus is a test's, so that an adapter should raise its own errors and not only warn."""
        return self.bus is not None and channels[self.bus].strict

    def _all_sinks(self) -> Any:
        return self.sinks if self.bus is None else channels[self.bus].sinks

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "bus": None, "sinks": self._all_sinks()}

    def __deepcopy__(self, memo: dict[int, Any]) -> "RunOptions":
        return self


def _texts(name: str, given: object) -> tuple[str, ...]:
    if isinstance(given, str | None):
        return (given,) if given else ()
    if not isinstance(given, Iterable) or isinstance(given, bytes | dict):
        raise TypeError(f"{name} must be a list of texts, not {given!r:.80}")
    return tuple(dict.fromkeys(map(str, sorted(given, key=str) if isinstance(given, set | frozenset) else given)))


def system_seconds(options: RunOptions) -> float:
    return _SYSTEM_SECONDS if options.system is True else options.system


def layer_steps(options: RunOptions) -> int:
    return _LAYER_STEPS if options.layers is True else options.layers


def mode_fields(options: RunOptions, trainers_modes: Mapping[str, Mode], model: object) -> dict[str, Any]:
    """For the start. The `mode` option comes first, then the trainer, the metric's object and its name."""
    fields = {"modes": beyond_names(modes_in(model) | dict(trainers_modes))}
    if options.mode is not None or options.monitor is None:
        return {**fields, "mode": options.mode or "min"}
    for name, mode in trainers_modes.items():
        if bare_name(name) == bare_name(options.monitor):
            return {**fields, "mode": mode}
    by_name = mode_by_name(options.monitor)
    return {**fields, "mode": by_name or "min", "mode_from": "name" if by_name else "nothing"}


def with_inherited(options: RunOptions) -> RunOptions:
    """The options, with those of a parent such as `eventbus run` applied."""
    if (parent := inherited()) is None:
        return options
    changes = dict(parent.options)
    if options.name and options.name.startswith(f"{parent.name}-"):  # one trial of a search
        changes.pop("name", None)
    if "monitor" in changes and changes["monitor"] != options.monitor:
        changes.setdefault("mode", None)  # the script's is that of another metric
    if (path := changes.pop("config", None)) is not None:
        with Guard("reading --config"):
            changes["config"] = {**plain_config(options.config), **plain_config(path)}
    return dataclasses.replace(options, sinks=None if options.bus else options.sinks, **changes)


def record_folder(options: RunOptions, sinks: Iterable[object]) -> Path | None:
    if options.folder is False:
        return None
    named = (sink.folder for sink in sinks if isinstance(sink, JsonlSink))
    return local_target(options.folder or next(filter(None, named), None) or default_folder())


def given_id(options: RunOptions) -> str | None:
    return id_from_environment() if options.id is None else str(options.id)


def script_name() -> str:
    """The name of a run that has not been given one. IPython's `%run` gives it, though no code is kept there."""
    if (parent := inherited()) is not None:
        return parent.name
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script is None or "ipykernel" in sys.modules:
        return "run"
    path = Path(os.path.abspath(script))
    return path.parent.name if path.stem == "__main__" else path.stem
