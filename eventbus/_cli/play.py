"""`eventbus replay` and `eventbus watch`."""

import sys
import time
from pathlib import Path

from eventbus._cli.files import no_events, progress
from eventbus._delivery.builtin import BuiltinSink
from eventbus._delivery.registry import Sinks, make_sinks
from eventbus._delivery.sink import Sink
from eventbus._recording.follow import Follower
from eventbus._recording.playback import Playback
from eventbus._recording.reading import read_chunks
from eventbus._view.format import one_line

_POLL_SECONDS = 0.5


def _usable(sinks: Sinks) -> list[Sink]:
    """There is no training to protect here, so a sink that cannot work is an error."""
    made = make_sinks(sinks)
    for sink in made:
        if isinstance(sink, BuiltinSink):
            sink._check_environment()
    return made


def replay(path: Path, sinks: Sinks) -> int:
    with (
        # The clock stands still, so that sinks see the recorded times alone.
        Playback(_usable(sinks), path, clock=lambda: 0.0) as playback,
        progress("replaying", [path], shown=not playback.has_display) as on_progress,
    ):
        for events in read_chunks(path, on_progress):
            playback.play(events)
        for run in list(playback.open_runs):
            playback.end_without_word(run, "the file has no end for this run: it died, or is still going")
        playback.flush(None)
    if playback.last_end is None:
        raise no_events(path)
    return 0


def watch(path: Path, sinks: Sinks, timeout: float, *, forever: bool) -> int:
    with Playback(_usable(sinks), path, time.time) as playback:
        follower = Follower(path, playback, timeout, time.time)
        if path.exists():
            with progress("catching up", [path]) as on_progress:
                follower.catch_up(on_progress)
        else:
            print(f"eventbus: waiting for {one_line(str(path))}", file=sys.stderr)
        while True:
            follower.poll()
            if not forever and (end := follower.outcome()) is not None:
                playback.flush(None)
                return 0 if end.status in ("finished", "stopped") else 1
            time.sleep(_POLL_SECONDS)
