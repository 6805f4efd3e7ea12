"""An event file in a store, for the one reader. Its parts are fetched when they are read, and kept in the cache."""

import contextlib
import hashlib
import io
import os
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from eventbus._record import summaries
from eventbus._record.cache import cache_folder, cache_path, note_stored
from eventbus._record.files import replace_file
from eventbus._record.source import Source
from eventbus._record.stop_requests import await_answer
from eventbus._record.stores import layout
from eventbus._record.stores.client import MOST_AT_ONCE, Store
from eventbus._record.summaries import Summary

_BYTES_AHEAD = 2**25
_ZIPPED_OUTPUT_BYTES = 2**21
_GAP_IN_THE_OUTPUT = b" [eventbus: lines are left out here. The store has them.]\n"


def fetched(store: Store, versions: Mapping[str, str]) -> list[bytes | None]:
    """The objects with these names. A version of one is fetched only once, for as long as the cache keeps it."""
    try:
        folder = cache_folder()
    except OSError:
        return store.get_all(list(versions))
    paths = {name: folder / _name_in_cache(store, name, version) for name, version in versions.items()}
    found = {name: _from_cache(path) for name, path in paths.items()}
    lacking = [name for name, data in found.items() if data is None]
    for name, data in zip(lacking, store.get_all(lacking), strict=True):
        found[name] = data
        if data is not None:
            with contextlib.suppress(OSError):
                replace_file(paths[name], data, mode=0o600)
                note_stored(len(data))
    return list(found.values())


def _name_in_cache(store: Store, name: str, version: str) -> str:
    return f"{hashlib.sha256(ascii((store.shown, name, version)).encode()).hexdigest()[:32]}.object"


def _from_cache(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        return path.read_bytes() or None
    return None


class StoredSource(Source):
    def __init__(
        self, store: Store, stream: str, warn: Callable[[object, str], None], on_progress: Callable[[int], object]
    ) -> None:
        super().__init__(f"{store.shown}/{stream}", cache_path(), warn, on_progress)
        self.store, self.stream, self.full_path = store, stream, self.path
        self.head, self.head_version, self.head_time = layout.Head(), "", 0.0
        self.ends: list[int] = []
        """Of the head's parts, and of those that were found after them."""
        self.listed_beside: dict[str, bytes] = {}
        """The objects beside its head, which are runs' labels."""

    def take_head(self, head: layout.Head, version: str, time: float) -> None:
        self.head, self.head_version, self.head_time = head, version, time
        if len(head.ends) > len(self.ends):
            self.ends = list(head.ends)

    @property
    def next_part(self) -> str:
        return layout.part_of(self.stream, len(self.ends) + 1)

    def take_next_part(self, zipped: bytes) -> None:
        self.ends.append(self.size + len(layout.unzipped(zipped, self.next_part)))

    @property
    def size(self) -> int:
        return self.ends[-1] if self.ends else 0

    def _look(self) -> tuple[tuple[int, ...], float]:
        """A part's own time would take another request. While a job lives, it writes its head again and again."""
        has_newer_parts = len(self.ends) > len(self.head.ends)
        return (self.size,), self.head_time + (layout.HEAD_SECONDS + layout.PART_SECONDS if has_newer_parts else 0.0)

    def open_file(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        return cast(IO[bytes], _Parts(self.store, self.stream, list(self.ends)))

    def _ends_of(self, file: IO[bytes], offset: int) -> str:
        return ""

    def _fits(self, summary: Summary, file: IO[bytes], stamp: tuple[int, ...]) -> bool:
        return summary.covers.offset <= self.size  # parts never change

    def _writers_summary(self) -> Summary | None:
        return summaries.load_from(io.BytesIO(self.head.summary.encode()))

    def read_summary(self) -> bytes | None:
        return fetched(self.store, {layout.beside(self.stream, summaries.SUFFIX): self.head_version})[0]

    def read_beside(self, suffix: str) -> bytes | None:
        return self.store.get(layout.beside(self.stream, suffix))

    def read_output(self) -> bytes | None:
        """The store has all that was printed. This is its first part, and its last megabytes."""
        folder = layout.output_of(self.stream)
        sizes = {
            f"{folder}/{name}": each.size for name, each in self.store.listed(folder).items() if name.endswith(".gz")
        }
        if not (names := sorted(sizes)):
            return None
        first_kept, total = len(names), 0
        while first_kept > 1 and total < _ZIPPED_OUTPUT_BYTES:
            first_kept -= 1
            total += sizes[names[first_kept]]
        wanted = [names[0], *names[first_kept:]]
        parts = fetched(self.store, dict.fromkeys(wanted, ""))
        texts = [layout.unzipped(data, name) for name, data in zip(wanted, parts, strict=True) if data]
        if first_kept > 1 and len(texts) > 1:
            texts.insert(1, texts[1].partition(b" ")[0] + _GAP_IN_THE_OUTPUT)
        return b"".join(texts)

    def _in_index(self, name: str) -> str:
        return f"{layout.INDEX}/{self.stream.partition('/')[0]}/{name}"

    def path_in_folder(self, name: str) -> str:
        return f"{self.store.shown}/{self._in_index(name)}"

    def read_in_folder(self, name: str) -> bytes | None:
        return self.listed_beside.get(name)

    def write_in_folder(self, name: str, data: bytes) -> None:
        self.store.put(self._in_index(name), data)

    def ask_to_stop(self, attempt: str, seconds: float) -> str | None:
        self.store.put(name := layout.stop_of(self.stream), f"stop {attempt}".encode())
        return await_answer(lambda: (self.store.get(name) or b"").decode(errors="replace"), seconds, pause=1.0)

    def own_objects(self, beside_the_head: Sequence[str]) -> dict[str, int]:
        """With their sizes. The head comes last, so a removal that is cut short can be repeated."""
        found = {f"{self.stream}/{name}": each.size for name, each in self.store.listed(self.stream).items()}
        found |= {
            self._in_index(name): len(self.listed_beside[name])
            for name in beside_the_head
            if name in self.listed_beside
        }
        return found | {layout.head_of(self.stream): len(self.head.encoded())}

    def delete(self, beside_the_head: Sequence[str]) -> None:
        *parts, head = self.own_objects(beside_the_head)
        self.store.delete(parts)
        self.store.delete([head])


class _Parts(io.RawIOBase):
    """The parts as one file. It fetches further ahead the longer it is read in order."""

    def __init__(self, store: Store, stream: str, ends: list[int]) -> None:
        self._store, self._stream, self._ends = store, stream, ends
        self._position, self._ahead = 0, 1
        self._zipped: dict[int, bytes | None] = {}
        self._current = -1, b""

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset
        return offset

    def read(self, size: Any = -1) -> bytes:
        """Never beyond the end of a part."""
        if (at := bisect_right(self._ends, self._position)) == len(self._ends):
            return b""
        if self._current[0] != at:
            self._current = at, self._part(at)
        begin = self._position - self._begin_of(at)
        data = self._current[1][begin : None if size < 0 else begin + size]
        self._position += len(data)
        return data

    def _begin_of(self, at: int) -> int:
        return self._ends[at - 1] if at else 0

    def _part(self, at: int) -> bytes:
        if at not in self._zipped:
            near = range(at, min(at + self._ahead, bisect_right(self._ends, self._ends[at] + _BYTES_AHEAD)))
            names = [layout.part_of(self._stream, each + 1) for each in near]
            self._zipped = dict(zip(near, fetched(self._store, dict.fromkeys(names, "")), strict=True))
            self._ahead = min(8 * self._ahead, MOST_AT_ONCE)
        name = layout.part_of(self._stream, at + 1)
        if (zipped := self._zipped[at]) is None:
            raise ValueError(f"{self._store.shown}/{name} is missing")
        try:
            data = layout.unzipped(zipped, name)
        except ValueError:  # it may be only the cache's copy
            with contextlib.suppress(OSError):
                (cache_folder() / _name_in_cache(self._store, name, "")).unlink()
            data = layout.unzipped(self._store.get(name) or b"?", f"{self._store.shown}/{name}")
        if len(data) != self._ends[at] - self._begin_of(at):
            raise ValueError(f"{self._store.shown}/{name} is not the part that its job wrote")
        return data
