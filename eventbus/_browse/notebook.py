"""`eventbus.show`: a recorded run in a notebook."""

import dataclasses
import os
import threading
import time
from functools import partial
from importlib import import_module
from typing import Any

from eventbus._browse.comparing import Comparison
from eventbus._browse.listing import Listing
from eventbus._record.folds import Folds
from eventbus._record.liveness import CAUSE_OF_SILENCE, is_alive
from eventbus._state.attempts import RunRecord
from eventbus._state.snapshot import RunState
from eventbus._support.optional import require
from eventbus._support.threads import start_thread
from eventbus._support.warn import Guard
from eventbus._view import cell, curves, html
from eventbus._view import format as fmt

_SHORTEST_PAUSE_SECONDS = 2.0
_MOST_CHARTS = 8


def show(*paths: str | os.PathLike[str], controls: bool = False) -> None:
    """Show a recorded run in a notebook, as its live cell did, and with its other charts.

        eventbus.show("digits")

    Give event files, folders or names of runs; `runs/` by default. It shows the run that was active last, and
    follows one that is still going. `controls` adds widgets that pick the run, the metric and the smoothing. They
    need the kernel, so a saved notebook has an error message in their place.
    """
    require("eventbus.show", "notebook", "ipywidgets" if controls else "IPython", "PIL")
    _Viewer(Listing(paths), has_controls=controls)


class _Viewer:
    def __init__(self, listing: Listing, *, has_controls: bool) -> None:
        if not (entries := listing.refresh()):
            raise ValueError("no runs were found")
        self._catalog, self._reading = listing.catalog, threading.Lock()
        self._labels = {entry.run: label for entry, label in Comparison(entries).labels.items()}
        self._chosen = max(entries, key=lambda entry: entry.main.time).run
        self._controls = import_module("eventbus._view.controls").Controls(self._draw) if has_controls else None
        display = import_module("IPython.display").display
        self._output = display({"text/plain": "reading"}, raw=True, display_id=True)
        self._is_followed = False
        self._load()
        if self._controls is not None:
            display(self._widgets(self._controls.box))

    def _widgets(self, controls: Any) -> Any:
        widgets = import_module("ipywidgets")
        options = [(fmt.short(label, 60), run) for run, label in self._labels.items()]
        choice = widgets.Dropdown(options=options, value=self._chosen, description="Run")
        choice.observe(lambda change: self._choose(change.new), "value")
        return widgets.VBox([choice, controls] if len(options) > 1 else [controls])

    def _choose(self, run: RunRecord) -> None:
        self._chosen = run
        self._load()

    def _load(self) -> None:
        chosen = self._chosen
        with self._reading:
            self._catalog.refresh(fully=True)
            state = _state_of(chosen.main.run)
        if chosen is self._chosen:
            self._state = state
            self._draw()
        if state.end is None and not self._is_followed:
            self._is_followed = True
            start_thread("show", self._follow)

    def _draw(self) -> None:
        state, started = self._state, self._chosen.attempts[0].start.time
        if self._controls is not None:
            self._output.update(cell.render(state, self._controls.chart(state), started=started), raw=True)
            return
        draw = partial(import_module("eventbus._view.chart").draw, inches=cell.CHART_INCHES)
        leading = curves.leading_charts(state)
        others = [lines for lines in curves.charts_of(state).values() if lines not in leading]
        content = cell.render(state, draw(leading) if leading else None, started=started)
        if others:
            left_out = f"{len(others) - _MOST_CHARTS} more are left out." if len(others) > _MOST_CHARTS else ""
            image = html.image(draw(others[:_MOST_CHARTS]), "other curves of the run", cell.WIDTH)
            advice = html.block(html.faint(f"{left_out} <code>eventbus serve</code> has every metric."))
            content["text/html"] += f"<details><summary>More charts</summary>{image}{advice}</details>"
        if len(self._labels) > 1:
            count = f"This is the last active of {len(self._labels):,} runs."
            content["text/html"] += html.block(html.faint(f"{count} For another, give its name or id."))
        self._output.update(content, raw=True)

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
    own_fields: dict[str, Any] = {
        "name": run.shown_name,
        "elapsed": run.seconds,
        "total_elapsed": run.seconds,
        "_account": account,
    }
    return dataclasses.replace(fold.snapshot(), **own_fields)
