"""What the user chooses for a run, whichever adapter they use."""

import dataclasses
import os
import re
import sys
from pathlib import Path
from typing import Literal

from eventbus._delivery.bus import Bus
from eventbus._delivery.registry import Sinks
from eventbus._monitor.options import Alerts, rule_options

_SYSTEM_SECONDS = 10.0
_HIGHER_IS_BETTER = re.compile(r"(^|[_/])(acc|accuracy|f1|auc|auroc|bleu|precision|recall)$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    name: str | None = None
    sinks: Sinks = None
    bus: Bus | None = None
    monitor: str | None = None
    mode: Literal["min", "max"] = "min"
    rank: int | None = None
    alerts: Alerts = True
    system: bool | float = True
    sync_stop: bool = False

    def __post_init__(self) -> None:
        if self.bus is not None and self.sinks is not None:
            raise ValueError("pass sinks or bus, not both: a bus already has its sinks")
        if self.bus is not None and not isinstance(self.bus, Bus):
            raise TypeError(f"bus must be an eventbus.Bus, not {type(self.bus).__name__}")
        if self.mode not in ("min", "max"):
            raise ValueError(f"mode must be 'min' or 'max', not {self.mode!r}")
        if not isinstance(self.system, int | float) or not (self.system is False or 0 < self.system < 1e6):
            raise ValueError(f"system must be True, False or the seconds between samples, not {self.system!r}")
        rule_options(self.alerts)

    @property
    def system_seconds(self) -> float:
        return _SYSTEM_SECONDS if self.system is True else self.system

    @property
    def has_doubtful_mode(self) -> bool:
        return self.mode == "min" and _HIGHER_IS_BETTER.search(self.monitor or "") is not None


def script_name() -> str:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script is None or "ipykernel" in sys.modules:
        return "run"
    path = Path(os.path.abspath(script))
    return path.parent.name if path.stem == "__main__" else path.stem
