"""Follows several event files, and those that appear in the folders among them."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path

from eventbus._record.finding import Finder
from eventbus._record.follow import Follower, Known, Player, Preview
from eventbus._record.reading import BadFile
from eventbus._state.runs import LONGEST_GAP_IN_A_SWEEP_SECONDS

_SECONDS_BETWEEN_FULL_LOOKS = 5.0


class Followers:
    """A folder can hold months of runs. Only the ends of the latest are news, and the rest are history."""

    def __init__(self, finder: Finder, player: Player, timeout: float, clock: Callable[[], float]) -> None:
        self._finder, self._player, self._timeout, self._clock = finder, player, timeout, clock
        self._known = Known()
        self._followers: dict[Path, Follower] = {}
        self._skipped: set[Path] = set()
        self._looked_at = -math.inf

    def catch_up(self, on_progress: Callable[[int], object]) -> None:
        """Read what the files hold already, from the oldest, so that a resume finds the run that it continues."""
        previews = _previews([path for path in self._finder.files() if path.exists()], on_progress)
        newest = max((each.last_heard for each in previews.values() if each.last_heard < math.inf), default=0.0)
        for path, preview in previews.items():
            is_news = path in self._finder.paths or preview.last_heard > newest - LONGEST_GAP_IN_A_SWEEP_SECONDS
            with self._follower_of(path) as follower:
                follower.catch_up(preview, on_progress, is_news=is_news)

    def poll(self) -> None:
        is_full_look = not 0 <= self._clock() - self._looked_at < _SECONDS_BETWEEN_FULL_LOOKS
        if is_full_look or self._finder.may_have_changed():
            self._meet_new_files()
        if is_full_look:
            self._looked_at = self._clock()
        for path in [path for path, each in self._followers.items() if is_full_look or each.has_news or each.is_new]:
            with self._follower_of(path) as follower:
                follower.poll()

    def _meet_new_files(self) -> None:
        for path in [path for path in self._finder.paths if path in self._followers and path.is_dir()]:
            del self._followers[path]  # a folder that was not there at first
        met = {*self._followers, *self._skipped}
        new = [path for path in self._finder.files() if path not in met]
        for path, preview in _previews(new, lambda count: None).items():
            with self._follower_of(path) as follower:
                if preview.last_heard < self._clock() - LONGEST_GAP_IN_A_SWEEP_SECONDS:  # an old run that was copied in
                    follower.catch_up(preview, lambda count: None, is_news=path in self._finder.paths)

    def outcome(self) -> bool | None:
        """Whether every run that was followed ended well, once there is nothing more to wait for."""
        awaited = [each for path, each in self._followers.items() if each.has_news or path in self._finder.paths]
        outcomes = [each.outcome() for each in awaited]
        return None if not outcomes or None in outcomes else all(outcomes)

    @contextlib.contextmanager
    def _follower_of(self, path: Path) -> Iterator[Follower]:
        if path not in self._followers:
            self._followers[path] = Follower(path, self._player, self._timeout, self._clock, self._known)
        try:
            yield self._followers[path]
        except (PermissionError, BadFile) as error:
            self._finder.skip(path, error)
            self._skipped.add(path)
            del self._followers[path]


def _previews(paths: list[Path], on_progress: Callable[[int], object]) -> dict[Path, Preview]:
    """From the file that began first."""
    previews = {path: Preview(path) for path in paths}
    for path in paths:
        try:
            previews[path].read_on(on_progress)
        except (OSError, ValueError):  # the file's follower meets the same fault from the start, and tells of it
            previews[path] = Preview(path)
    return dict(sorted(previews.items(), key=lambda item: (item[1].began, item[1].last_heard)))
