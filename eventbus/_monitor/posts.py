"""Carries posts from all ranks to rank 0 through torch.distributed's store, on background threads.

A rank appends to a key that it shares with a few others, and rank 0 empties those keys. So a post is one call, and
rank 0 needs few calls for many ranks. If the store fails, the threads end quietly: the relay gives the warning.
"""

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from eventbus._monitor import store
from eventbus._support.rank import process_group
from eventbus._support.threads import start_torch_thread

_RANKS_A_KEY = 32
_POSTS_A_SECOND = 512
"""Of all ranks together, since rank 0 may be serving the store."""
_LONGEST_GAP_SECONDS = 2.0
"""With a round on each side, a value must still reach rank 0 before its patience ends."""
_SPARING_GAP_SECONDS = 1.0
_LOOK_SECONDS = 0.25
TRUST_SECONDS = 30.0
"""For this long after a sign that rank 0 reads, a rank posts without asking again."""
_CLOSE_SECONDS = 2.0

_connections: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def gap_seconds(world_size: int) -> float:
    """A rank posts at most once in this time."""
    return min(world_size / _POSTS_A_SECOND, _LONGEST_GAP_SECONDS)


def _connect(closing: threading.Event) -> Any | None:
    """The process group may be set up after the run has started."""
    while (distributed := process_group()) is None:
        if closing.is_set():
            return None
        closing.wait(_LOOK_SECONDS)
    world = distributed.group.WORLD
    if world not in _connections:  # sessions share one, since torch looks up host names to connect, which can be slow
        _connections[world] = store.default_store()
    return _connections[world]


def _prefix(found: Any, run_key: str) -> str:
    return f"{store.run_prefix(found, run_key)}/values"


class Poster:
    def __init__(self, run_key: str, rank: int, world_size: int, next_post: Callable[[bool], bytes]) -> None:
        """`next_post` is called on the poster's thread. It gives all that is new, or with True only the results."""
        self._run_key, self._key, self._next_post = run_key, rank // _RANKS_A_KEY, next_post
        self._gap_seconds = gap_seconds(world_size)
        self._prefix, self._reads = "", 0
        self._read_at = monotonic()
        self._unconfirmed: deque[bytes] | None = deque(maxlen=100)
        """The posts so far, until it is known that the rank 0 of this generation is there."""
        self._has_news, self._closing = threading.Event(), threading.Event()
        self._thread = start_torch_thread("values", self._run)

    def wake(self) -> None:
        self._has_news.set()

    def close(self) -> None:
        self._closing.set()
        self._has_news.set()
        self._thread.join(_CLOSE_SECONDS)

    def _run(self) -> None:
        with contextlib.suppress(Exception):
            found = _connect(self._closing)
            while found is not None:
                self._has_news.clear()
                is_last, is_sparing = self._closing.is_set(), store.is_overgrown(found)
                self._post(found, self._next_post(is_sparing), is_last=is_last)
                if is_last:
                    return
                gap = max(self._gap_seconds, _SPARING_GAP_SECONDS if is_sparing else 0.0)
                self._closing.wait(store.seconds_to_tick(gap))
                self._has_news.wait(None if self._unconfirmed is None else 1.0)

    def _post(self, found: Any, post: bytes, *, is_last: bool) -> None:
        posts, now = [post], monotonic()
        if self._unconfirmed is not None:
            self._unconfirmed.append(post)
            prefix, self._prefix = self._prefix, _prefix(found, self._run_key)
            if prefix != self._prefix:
                posts, self._read_at = list(self._unconfirmed), now
                self._reads = found.add(f"{self._prefix}/reads", 0)
        if self._unconfirmed is not None or now - self._read_at >= TRUST_SECONDS:
            reads = found.add(f"{self._prefix}/reads", 0)
            if reads != self._reads:
                self._reads, self._read_at, self._unconfirmed = reads, now, None
        # While rank 0 has no such run, the store must not fill up.
        if is_last or now - self._read_at < TRUST_SECONDS:
            found.append(f"{self._prefix}/{self._key}", b"".join(posts))
        if is_last:  # `append` does not wait for an answer, and the process may be about to exit
            found.add(f"{self._prefix}/reads", 0)


class Collector:
    def __init__(self, run_key: str, world_size: int) -> None:
        self.received: deque[bytes] = deque()
        """Each item is some whole posts."""
        self.is_hurried = False
        self._run_key, self._world_size = run_key, world_size
        self._is_connected = self._has_failed = False
        self._wake, self._closing = threading.Event(), threading.Event()
        start_torch_thread("values", self._run)

    @property
    def has_store(self) -> bool:
        return not self._has_failed and (self._is_connected or process_group() is not None)

    def hurry(self) -> None:
        self.is_hurried = True
        self._wake.set()

    def close(self) -> None:
        self._closing.set()
        self._wake.set()

    def _run(self) -> None:
        try:
            if (found := _connect(self._closing)) is not None:
                self._is_connected = True
                self._collect(found)
        except Exception:
            self._has_failed = True

    def _collect(self, found: Any) -> None:
        store.begin_generation(found)
        prefix, gap = _prefix(found, self._run_key), gap_seconds(self._world_size)
        taken = {f"{prefix}/{at}": 0 for at in range((self._world_size - 1) // _RANKS_A_KEY + 1)}
        for key in taken:  # to read a key that is absent would wait for it
            found.append(key, b"")
        while not self._closing.is_set():
            self._wake.clear()
            found.add(f"{prefix}/reads", 1)
            for key, data in zip(taken, found.multi_get(list(taken)), strict=True):
                if data:
                    self.received.append(data[taken[key] :])
                    # The key stays as it is if a rank has appended meanwhile, and is emptied the next time.
                    left = found.compare_set(key, data, b"")
                    taken[key] = len(data) if left else 0
            self._wake.wait(0.02 + gap / 20 if self.is_hurried else max(_LOOK_SECONDS, gap / 4))
