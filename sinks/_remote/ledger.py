"""Remembers, in a local folder, which run on a tracker each attempt went to.

A run's key on the tracker follows from its name and id, so a resume with an id finds it from any machine. The ledger
is for the rest: a resume with no id, and a job that starts over under a used one.
"""

import contextlib
import hashlib
import json
import math
from pathlib import Path

from eventbus import RunState, SinkContext
from eventbus import events as ev
from eventbus._view.paths import file_stems
from eventbus.extending import Trace
from eventbus.sinks._placing import start_of

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 3.0


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


class Entry:
    """One attempt's file in the ledger. A ledger that cannot be written only loses what it is for."""

    def __init__(self, root: Path, state: RunState, context: SinkContext) -> None:
        """Decides the attempt's run. It may wait a few seconds for a sign of life from an earlier attempt."""
        self._start = start = start_of(state).model_copy(update={"config": dict(state.config)})
        self._folder = root / file_stems(start.name)[1]
        self.attempt = digest(start.run, start.time)
        self._path = self._folder / f"{self.attempt}.json"
        self.key = digest(start.name, start.id or state.id)
        self._updated_at = -math.inf
        self.status_so_far: ev.Status | None = None
        """How the run's last attempt at training ended, if that is known."""
        with contextlib.suppress(OSError), context.earlier_attempts(state, self._folder, self._others) as earlier:
            if earlier:
                self.status_so_far = earlier[-1].status or "unknown"
            if (own := _trace_in(self._path)) is not None:  # a replay goes where the live run went
                self.key = own.path.name
            elif earlier:
                self.key = earlier[-1].path.name
            elif start.id != start.run and any(each.path.name == self.key for each in self._others()):
                self.key = digest(start.name, start.run, start.time)
            self.update(state)

    def _others(self) -> list[Trace]:
        paths = (path for path in self._folder.glob("*.json") if path != self._path)
        return list(filter(None, map(_trace_in, paths)))

    def update(self, state: RunState) -> None:
        if state.end is None and 0 <= state.time - self._updated_at < _SECONDS_BETWEEN_SIGNS_OF_LIFE:
            return
        self._updated_at, status = state.time, state.end and state.end.status
        fields = {"key": self.key, "step": state.step, "time": state.time, "status": status}
        with contextlib.suppress(OSError):
            draft = self._path.with_suffix(".draft")
            draft.write_text(json.dumps({**fields, "start": self._start.model_dump_json()}))
            draft.replace(self._path)


def _trace_in(path: Path) -> Trace | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        fields = json.loads(path.read_text())
        start = ev.RunStart.model_validate_json(fields["start"])
        return Trace(Path(fields["key"]), start, fields["step"], fields["time"], fields["status"])
    return None
