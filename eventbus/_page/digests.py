"""Keeps the attempts' digests up to date, and in the user's cache. An entry that cannot be used counts as absent."""

import contextlib
import hashlib
import os
import pickle
import zlib
from typing import NamedTuple

from eventbus import __version__
from eventbus._page.digest import Digest
from eventbus._record.cursor import Cursor
from eventbus._record.files import replace_file
from eventbus._record.summaries import cache_folder
from eventbus._state.attempts import Attempt, Key, RunRecord, kept_part

_VERSION = f"{__version__}-2"  # raise the last number when a pickled class changes
_CHUNKS_BETWEEN_SETTLINGS = 32
_BYTES_WORTH_CACHING = 2**18


class RunDigests(NamedTuple):
    own: dict[Attempt, Digest]
    inherited: list[Digest]
    """For a branch, those of the attempts that lead up to it."""


class Digests:
    def __init__(self) -> None:
        self._growing: dict[tuple[Key, float], tuple[Digest, Cursor]] = {}

    def of(self, run: RunRecord) -> RunDigests:
        own = {attempt: self._of(attempt, attempt.limit) for attempt in run.attempts}
        return RunDigests(own, [self._of(attempt, step) for attempt, step in run.ancestors()])

    def _of(self, attempt: Attempt, limit: float) -> Digest:
        name = _name_in_cache(attempt, limit)
        growing = self._growing.pop((attempt.key, limit), None)
        if growing is None and (cached := _load(name)) is not None:
            return cached
        digest, cursor = growing or (Digest(attempt.start), Cursor())
        for count, items in enumerate(cursor.read(attempt), 1):
            for item in items:
                if (kept := kept_part(item, limit)) is not None:
                    digest.add(kept)
            if not count % _CHUNKS_BETWEEN_SETTLINGS:
                digest.settle()
        digest.settle()
        if attempt.status is None:
            self._growing[attempt.key, limit] = digest, cursor
        is_large = sum(part.end.offset - part.begin.offset for _, part in attempt.parts) > _BYTES_WORTH_CACHING
        if is_large and (growing is None or attempt.status is not None):
            with contextlib.suppress(OSError):
                checked = zlib.compress(pickle.dumps(digest), level=0)  # for its checksum
                replace_file(cache_folder() / name, checked, mode=0o600)
        return digest


def _name_in_cache(attempt: Attempt, limit: float) -> str:
    # A file of its own may be edited. One that others share changes all the time.
    parts = [
        (os.path.abspath(source.path), part.begin, part.end, source.written_at if len(source.parts) == 1 else None)
        for source, part in attempt.parts
    ]
    return hashlib.sha256(repr((_VERSION, attempt.key, min(limit, attempt.step), parts)).encode()).hexdigest()[:32]


def _load(name: str) -> Digest | None:
    with contextlib.suppress(Exception), (cache_folder() / name).open("rb") as file:
        # A pickle can run code, so nobody else may have had a hand in it.
        if not hasattr(os, "getuid") or _is_private(os.fstat(file.fileno())):
            digest: Digest = pickle.loads(zlib.decompress(file.read()))
            return digest
    return None


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & 0o022
