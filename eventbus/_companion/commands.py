"""`eventbus replay` and `eventbus watch`: the companion's cursors, in the command's own process."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from eventbus._bus.context import SinkContext
from eventbus._bus.sink import Sink
from eventbus._companion.inputs import Inputs
from eventbus._companion.playback import Playback, in_groups
from eventbus._companion.watching import Watching
from eventbus._record.catalog import Catalog
from eventbus._support.text import one_line
from eventbus._support.threads import start_thread
from eventbus._support.warn import WarnOnce
from eventbus._view.urls import Place

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 5.0
_REST_FOR_EACH_SECOND_OF_WORK = 4
_REPLAY_PATIENCE_SECONDS = 20.0
_NO_END = "the file has no end for this run: it died, or is still going"


def replay(catalog: Catalog, sinks: Sequence[Sink]) -> None:
    chosen = set(catalog.runs)

    def play_all(playback: Playback) -> bool:
        for attempt in catalog.known.attempts:
            if attempt.run not in chosen:
                continue
            while playback.play(attempt):
                playback.end_round()
            if attempt.key in playback.open:
                playback.end_without_word(attempt, _NO_END)
            playback.end_round()
        return True

    # The clock stands still, so that sinks see the recorded times alone.
    _side_by_side(_playbacks(sinks, catalog, lambda: 0.0, _REPLAY_PATIENCE_SECONDS), play_all)


def watch(paths: Sequence[Place], sinks: Sequence[Sink], timeout: float, *, forever: bool) -> bool:
    """Returns whether the latest runs all ended well."""
    warn, has_failed = WarnOnce(), threading.Event()
    new_catalog = partial(Catalog, paths, may_be_absent=True, warn=warn)
    playbacks = _playbacks(sinks, new_catalog(), time.time, float("inf"))

    def follow(playback: Playback) -> bool:
        catalog = new_catalog()
        catalog.refresh()
        if playback is playbacks[0] and catalog.is_waiting:
            absent = ", ".join(str(path) for path in catalog.paths if not path.exists())
            print(f"eventbus: waiting for {one_line(absent)}", file=sys.stderr)
        watching = Watching(catalog, playback, timeout, warn)
        while not has_failed.is_set():
            began = time.thread_time()
            if not watching.poll():
                if not forever and (went_well := watching.outcome()) is not None:
                    return went_well
                # A look costs much the same for one new step as for many, so many runs are looked at less often.
                rest = _REST_FOR_EACH_SECOND_OF_WORK * (time.thread_time() - began)
                time.sleep(min(max(rest, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
        return False

    return _side_by_side(playbacks, follow, has_failed.set)


def _playbacks(sinks: Sequence[Sink], catalog: Catalog, clock: Callable[[], float], patience: float) -> list[Playback]:
    inputs = Inputs([*catalog.finder.paths, *catalog.files()])
    return [
        Playback(group, SinkContext(is_replay=True, patience_seconds=patience), clock, inputs)
        for group in in_groups(sinks)
    ]


def _side_by_side(
    playbacks: list[Playback], work: Callable[[Playback], bool], on_error: Callable[[], None] = lambda: None
) -> bool:
    """The first works on this thread, so that Ctrl-C closes it. One's error is raised once the others are done."""
    results: list[bool | Exception] = []

    def finish(playback: Playback) -> None:
        is_hurried = True
        try:
            try:
                results.append(work(playback))
                is_hurried = False
            finally:
                playback.close(is_hurried=is_hurried)
        except Exception as error:
            results.append(error)
            on_error()

    others = [start_thread("cursor", partial(finish, playback)) for playback in playbacks[1:]]
    finish(playbacks[0])
    for thread in others:
        thread.join()
    for result in results:
        if isinstance(result, Exception):
            raise result
    return all(results)
