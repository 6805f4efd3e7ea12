"""`eventbus.show`: a recorded run in a notebook."""

import dataclasses
import os
import threading
import time
from importlib import import_module

from eventbus._browse.comparing import Comparison
from eventbus._browse.listing import Listing
from eventbus._record.folds import Folds
from eventbus._record.liveness import CAUSE_OF_SILENCE, is_alive
from eventbus._state.attempts import RunRecord
from eventbus._state.snapshot import RunState
from eventbus._support.optional import require
from eventbus._support.threads import start_thread
from eventbus._support.warn import Guard
from eventbus._view import cell
from eventbus._view import format as fmt

_SHORTEST_PAUSE_SECONDS = 2.0


def show(*paths: str | os.PathLike[str]) -> None:
    """Show a recorded run in a notebook, with controls to pick the run, the metric and the smoothing.

        eventbus.show("digits")

    Give event files, folders or names of runs; `runs/` by default. It opens on the run that was active last,
    and follows one that is still going.
    """
    require("eventbus.show", "notebook", "ipywidgets", "PIL")
    _Viewer(Listing(paths))


class _Viewer:
    def __init__(self, listing: Listing) -> None:
        if not (entries := listing.refresh()):
            raise ValueError("no runs were found")
        self._catalog, self._reading = listing.catalog, threading.Lock()
        widgets, display = import_module("ipywidgets"), import_module("IPython.display").display
        labels = Comparison(entries).labels
        options = [(fmt.clip(fmt.one_line(label), 60), entry.run) for entry, label in labels.items()]
        newest = max(entries, key=lambda entry: entry.main.time).run
        self._choice = widgets.Dropdown(options=options, value=newest, description="Run")
        self._choice.observe(lambda _: self._load(), "value")
        self._controls = import_module("eventbus._view.controls").Controls(self._draw)
        # The results are plain HTML, which a saved notebook keeps. Widgets are gone once the kernel is.
        self._output = display({"text/plain": "reading"}, raw=True, display_id=True)
        self._is_followed = False
        self._load()
        display(widgets.VBox([self._choice] * (len(labels) > 1) + [self._controls.box]))

    def _load(self) -> None:
        chosen = self._choice.value
        with self._reading:
            self._catalog.refresh(fully=True)
            state = _state_of(chosen.main.run)
        if chosen is self._choice.value:
            self._state = state
            self._draw()
        if state.end is None and not self._is_followed:
            self._is_followed = True
            start_thread("show", self._follow)

    def _draw(self) -> None:
        self._output.update(cell.render(self._state, self._controls.chart(self._state), ()), raw=True)

    def _follow(self) -> None:
        pause = _SHORTEST_PAUSE_SECONDS
        with Guard("following the run"):
            while self._state.end is None:
                time.sleep(pause)
                began = time.monotonic()
                self._load()
                # A long file is read less often, since this kernel may be training too.
                pause = max(_SHORTEST_PAUSE_SECONDS, 50 * (time.monotonic() - began))
        self._is_followed = False


def _state_of(run: RunRecord) -> RunState:
    folds = Folds()
    own = fold = folds.whole(run.main).fold
    if run.chain and run.chain[-1] is not run.main:  # it has made no step yet, and so has replaced none
        fold = folds.whole(run.chain[-1]).fold
    fold.progress.end = own.end
    if own.end is None and not is_alive(run.main, time.time()):
        fold.apply(run.main.end_without_word(CAUSE_OF_SILENCE))
    account = folds.account_of(run.main) if fold.end else None
    return dataclasses.replace(fold.snapshot(), elapsed=run.seconds, total_elapsed=run.seconds, _account=account)
