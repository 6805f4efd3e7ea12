"""Follows several event files, and those that appear in the folders among them."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from eventbus._recording.event_file import EventFile
from eventbus._recording.finding import Finder
from eventbus._recording.follow import Follower, Player
from eventbus._recording.reading import Unreadable


class Followers:
    def __init__(self, finder: Finder, player: Player, timeout: float, clock: Callable[[], float]) -> None:
        self._finder, self._player, self._timeout, self._clock = finder, player, timeout, clock
        self._followers: dict[Path, Follower] = {}
        self._skipped: set[Path] = set()

    def catch_up(self, on_progress: Callable[[int], object]) -> None:
        """A folder's old ends are no news. So of its files, only the newest has its ends told."""
        files = sorted(filter(Path.exists, self._finder.files()), key=lambda path: path.stat().st_mtime)
        found = [path for path in files if path not in self._finder.paths]
        newest = next((path for path in reversed(found) if EventFile.traces(path)), None)
        for path in files:
            with self._follower_of(path) as follower:
                follower.catch_up(on_progress, is_news=path in self._finder.paths or path == newest)

    def poll(self) -> None:
        files = self._finder.files()
        for path in [path for path in self._followers if path.is_dir()]:  # a folder that was not there at first
            del self._followers[path]
        for path in (path for path in dict.fromkeys([*self._followers, *files]) if path not in self._skipped):
            with self._follower_of(path) as follower:
                follower.poll()

    def outcome(self) -> bool | None:
        """Whether every run that was followed ended well, once there is nothing more to wait for."""
        awaited = [each for path, each in self._followers.items() if each.has_news or path in self._finder.paths]
        outcomes = [each.outcome() for each in awaited]
        return None if not outcomes or None in outcomes else all(outcomes)

    @contextlib.contextmanager
    def _follower_of(self, path: Path) -> Iterator[Follower]:
        if path not in self._followers:
            self._followers[path] = Follower(path, self._player, self._timeout, self._clock)
        try:
            yield self._followers[path]
        except (PermissionError, Unreadable) as error:
            self._finder.skip(path, error)
            self._skipped.add(path)
            del self._followers[path]
