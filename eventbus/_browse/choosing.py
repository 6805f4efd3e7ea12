"""Finds the one run that a command is about."""

from collections.abc import Callable
from typing import NamedTuple

from eventbus._browse.entry import Entry
from eventbus._browse.listing import Listing
from eventbus._record.naming import ids_of


class Chosen(NamedTuple):
    entry: Entry
    listing: Listing
    namesakes: list[Entry]
    """The older runs that the same words stand for."""

    def ids_of(self, entries: list[Entry]) -> str:
        return ids_of([each.run for each in entries], self.listing.catalog.known.all)


def newest_run(text: str, on_progress: Callable[[int], object] = lambda count: None) -> Chosen:
    """`text` is a name, an id or the start of one, or a path."""
    if not text:  # as a path, it would be the current folder
        raise ValueError("the name of the run is empty")
    listing = Listing([text], on_progress)
    if not (entries := listing.refresh()):
        raise ValueError(f"{text} holds no run")
    *older, newest = sorted(entries, key=lambda each: each.main.start.time)
    return Chosen(newest, listing, older[::-1])


def only_run(text: str) -> Chosen:
    """For a command that must not pick one of several."""
    chosen = newest_run(text)
    if chosen.namesakes:
        runs = [chosen.entry, *chosen.namesakes]
        raise ValueError(f"{text} stands for {len(runs):,} runs, so give one of: {chosen.ids_of(runs)}")
    return chosen
