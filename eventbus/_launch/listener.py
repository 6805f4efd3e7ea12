"""Makes a run of the scalars that a loop hands to TensorBoard or wandb."""

import multiprocessing
import re
import sys
import threading
from collections.abc import Mapping
from typing import Any

from eventbus._run import exits
from eventbus._run.options import RunOptions
from eventbus._run.session import Session
from eventbus._state.names import SPLITS
from eventbus._support.rank import process_group

_MOST_NAMES = 10_000
_SPLIT_LAST = re.compile(f"(.+)/({'|'.join(SPLITS)})", re.IGNORECASE)


class Listener:
    def __init__(self) -> None:
        self._session: Session | None = None
        self._is_off = self._has_writer = False
        self._gathered: dict[str, Any] = {}
        self._heard: dict[str, int] = {}
        self._lock = threading.RLock()

    def stand_down(self) -> None:
        """Stop listening and end our run. From now on an adapter, or the script's own run, reports this process."""
        self._is_off, session, self._session = True, self._session, None
        if session is not None:
            session.finish()

    def hear_scalars(self, metrics: Mapping[str, Any], step: Any) -> None:
        self._has_writer = True
        self._record(metrics, step)

    def hear_row(self, metrics: Mapping[str, Any], step: int | None, *, is_whole: bool, config: Any) -> None:
        """Take one call of `wandb.log`.

        Without a step, the calls are counted as steps, as wandb does, unless a SummaryWriter gives the true steps.
        """
        self._gathered.update(metrics)
        if step is not None or is_whole:
            metrics, self._gathered = self._gathered, {}
            at = self._session.step if self._session else 0
            self._record(metrics, at + 1 if step is None and not self._has_writer else step, config)

    def _record(self, metrics: Mapping[str, Any], step: Any, config: Any = None) -> None:
        if self._is_off or _is_helper_process():
            return
        with self._lock:
            if exits.runs_so_far() > (self._session is not None):
                self.stand_down()
                return
            if self._session is None:
                options = RunOptions(sinks=[], is_automatic=True, config=config and dict(config))
                self._session = Session(options, can_stop=False)
            at = self._session.step if step is None else int(step)
            # A script that logs to both must not have each value twice.
            news = {
                name: value
                for name, value in zip(map(_split_first, metrics), metrics.values(), strict=True)
                if self._heard.get(name) != at
            }
            if len(self._heard) > _MOST_NAMES:
                self._heard.clear()
            self._heard.update(dict.fromkeys(news, at))
            self._session.record(news, at)


def _split_first(tag: object) -> str:
    """Turn `Loss/train`, as TensorBoard's tutorials write it, into `train/Loss`."""
    match = _SPLIT_LAST.fullmatch(str(tag))
    return f"{match[2].lower()}/{match[1]}" if match else str(tag)


def _is_helper_process() -> bool:
    """Whether this is a worker of a data loader or a pool. A rank that `mp.spawn` has started does not count."""
    data = sys.modules.get("torch.utils.data")
    is_loader = data is not None and data.get_worker_info() is not None
    return is_loader or (multiprocessing.parent_process() is not None and process_group() is None)
