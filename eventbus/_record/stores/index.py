"""Finds the event files below a URL, and sees them grow."""

import math
from collections.abc import Callable

from eventbus._record.stores import layout
from eventbus._record.stores.client import Listed, Store
from eventbus._record.stores.source import StoredSource, fetched

_SECONDS_BETWEEN_LOOKS = 3.0
_SECONDS_BETWEEN_LOOKS_AT_THE_SILENT = 60.0


class StoredRecord:
    def __init__(
        self,
        url: str,
        warn: Callable[[object, str], None],
        on_progress: Callable[[int], object] = lambda count: None,
        is_wanted: Callable[[str], bool] = lambda folder: True,
    ) -> None:
        """The URL is that of a record, or of one run's folder in it."""
        self.store, self.sources = Store(url), dict[str, StoredSource]()
        self._url, self._warn, self._on_progress, self._is_wanted = url, warn, on_progress, is_wanted
        self.has_answered = False
        self._looked_at = self._silent_looked_at = -math.inf

    def refresh(self, now: float, *, is_urgent: bool = False) -> bool:
        """Returns whether it has looked. If the store cannot be read, this raises OSError."""
        if not is_urgent and 0 <= now - self._looked_at < _SECONDS_BETWEEN_LOOKS:
            return False
        self._looked_at = now
        index = self.store.listed(layout.INDEX)
        if not index:
            index = self._index_of_the_parent()
        self._take(index, now)
        self.has_answered = True
        includes_silent = now - self._silent_looked_at >= _SECONDS_BETWEEN_LOOKS_AT_THE_SILENT
        if includes_silent:
            self._silent_looked_at = now
        going = [each for each in self.sources.values() if not each.head.has_ended]
        self._find_parts([each for each in going if includes_silent or now - each.head_time < 2 * layout.HEAD_SECONDS])
        return True

    def _index_of_the_parent(self) -> dict[str, Listed]:
        self.store.check_exists()
        above, _, folder = self._url.rstrip("/").rpartition("/")
        if above.partition("://")[2].strip("/"):
            try:
                found = (parent := Store(above)).listed(f"{layout.INDEX}/{folder}")
            except OSError:  # we may have no rights there
                return {}
            if found:
                self.store, self._is_wanted = parent, lambda each: each == folder
                return {f"{folder}/{name}": each for name, each in found.items()}
        return {}

    def _take(self, index: dict[str, Listed], now: float) -> None:
        index = {name: each for name, each in index.items() if self._is_wanted(name.partition("/")[0])}
        heads = {name.removesuffix(layout.HEAD): each for name, each in index.items() if name.endswith(layout.HEAD)}
        self.sources = {stream: source for stream, source in self.sources.items() if stream in heads}
        known = {stream: source.head_version for stream, source in self.sources.items()}
        changed = {stream: each for stream, each in heads.items() if each.version != known.get(stream)}
        contents = fetched(self.store, {layout.head_of(stream): each.version for stream, each in changed.items()})
        for (stream, listed), data in zip(changed.items(), contents, strict=True):
            if data is not None:
                self._take_head(stream, data, listed, now)
        labels = {name: each.version for name, each in index.items() if name.endswith(".json")}
        beside: dict[str, dict[str, bytes]] = {}
        contents = fetched(self.store, {f"{layout.INDEX}/{name}": version for name, version in labels.items()})
        for name, data in zip(labels, contents, strict=True):
            folder, _, own_name = name.partition("/")
            beside.setdefault(folder, {})[own_name] = data or b"{}"
        for stream, source in self.sources.items():
            source.listed_beside = beside.get(stream.partition("/")[0], {})

    def _take_head(self, stream: str, data: bytes, listed: Listed, now: float) -> None:
        try:
            head = layout.Head.decoded(data)
        except ValueError:
            self._warn(stream, f"skipped {self.store.shown}/{layout.head_of(stream)}, which is damaged")
            return
        if head.format > layout.FORMAT:
            self._warn(stream, f"skipped {self.store.shown}/{stream}, which a later version wrote; upgrade eventbus")
            return
        if stream not in self.sources:
            self.sources[stream] = StoredSource(self.store, stream, self._warn, self._on_progress)
        self.sources[stream].take_head(head, listed.version, now if listed.time is None else listed.time)

    def _find_parts(self, sources: list[StoredSource]) -> None:
        """Parts are numbered, so those after the head's are found by asking for the next."""
        while sources:
            parts = fetched(self.store, {each.next_part: "" for each in sources})
            grown = [(source, part) for source, part in zip(sources, parts, strict=True) if part is not None]
            sources = []
            for source, part in grown:
                try:
                    source.take_next_part(part)
                    sources.append(source)
                except ValueError as error:
                    self._warn(source.stream, f"skipped {self.store.shown}/{error}")
