"""`eventbus replay` and `eventbus watch`."""

import contextlib
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from eventbus._cli.files import no_events, progress
from eventbus._delivery.playback import Playback
from eventbus._delivery.registry import Sinks, make_sinks
from eventbus._delivery.sink import Sink
from eventbus._recording.follow import Follower
from eventbus._recording.histories import Recording
from eventbus._view.format import one_line

_POLL_SECONDS = 0.5


def _usable(sinks: Sinks) -> list[Sink]:
    """There is no training to protect here, so a sink that cannot work is an error."""
    made = make_sinks(sinks)
    for sink in made:
        sink.check_environment()
    return made


def replay(path: Path, sinks: Sinks) -> int:
    usable = _usable(sinks)
    has_display = any(sink.replaces_progress_bar for sink in usable)
    with _rereadable(path) as source, progress("replaying", [source], passes=2, shown=not has_display) as on_progress:
        recording = Recording([source], on_progress)
        if not recording.attempts:
            raise no_events(path)
        # The clock stands still, so that sinks see the recorded times alone.
        with Playback(usable, source, clock=lambda: 0.0) as playback:
            for attempt, events in recording.events():
                playback.play(attempt, events)
            for attempt in list(playback.open):
                playback.end_without_word(attempt, "the file has no end for this run: it died, or is still going")
            playback.flush()
    return 0


@contextlib.contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """A pipe, as in `replay <(zcat run.jsonl.gz)`, can be read only once."""
    if not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with path.open("rb") as pipe, Path(folder, path.name).open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        yield Path(folder, path.name)


def watch(path: Path, sinks: Sinks, timeout: float, *, forever: bool) -> int:
    with Playback(_usable(sinks), path, time.time) as playback:
        follower = Follower(path, playback, timeout, time.time)
        if path.exists():
            with progress("catching up", [path], passes=2) as on_progress:
                follower.catch_up(on_progress)
        else:
            print(f"eventbus: waiting for {one_line(str(path))}", file=sys.stderr)
        while True:
            follower.poll()
            playback.end_round()
            if not forever and (went_well := follower.outcome()) is not None:
                playback.flush()
                return 0 if went_well else 1
            time.sleep(_POLL_SECONDS)
