"""Lets ranks post reports and show their positions through torch.distributed's store. No call waits for a key."""

import contextlib
import json
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from time import monotonic, time
from typing import Any

from pydantic_core import from_json

from eventbus._support.rank import process_group

_MOST_READ_AT_ONCE = 256
_READS_OF_A_GAP = 20
_GENERATION = "eventbus/generation"
_SECONDS_TO_SETTLE = 60.0
_MOST_FILE_BYTES = 256 * 2**20
_worlds_with_a_generation: "weakref.WeakSet[Any]" = weakref.WeakSet()
_beginning = threading.Lock()


def default_store() -> Any | None:
    """torch's default store.

    It is cloned where possible, so that we never hold the lock of the trainer's connection.
    """
    if (distributed := process_group()) is None:
        return None
    store = distributed.distributed_c10d._get_default_store()  # noqa: SLF001
    return store.clone() if hasattr(store, "clone") else store


def seconds_to_tick(period: float) -> float:
    """Ranks make their regular calls together, at multiples of `period` on the wall clock.

    The store then wakes once for all of them, which costs far less. Nothing else depends on their clocks agreeing.
    """
    return period - time() % period


def begin_generation(store: Any) -> None:
    """For rank 0, before it reads any key. Only the first call for a process group counts."""
    distributed = process_group()
    with _beginning:
        if distributed is not None and distributed.group.WORLD not in _worlds_with_a_generation:
            _worlds_with_a_generation.add(distributed.group.WORLD)
            store.add(_GENERATION, 1)


def _job_prefix(store: Any) -> str:
    return f"eventbus/{max(1, store.add(_GENERATION, 0))}"


def run_prefix(store: Any, run_key: str) -> str:
    """What the current keys of this run begin with."""
    return f"{_job_prefix(store)}/{run_key}"


def _encoded(fields: dict[str, Any]) -> bytes:
    """A stack can hold a file name that is not Unicode, which the reader would refuse."""
    return json.dumps(fields, ensure_ascii=False).encode(errors="replace")


def post_to_all_runs(letter: dict[str, Any]) -> None:
    """For the crash of a rank that has no run. Only the job's first is kept."""
    if (store := default_store()) is not None:
        store.compare_set(f"{_job_prefix(store)}/crash", "", _encoded(letter))


def is_overgrown(store: Any) -> bool:
    """The store of `init_method="file://..."` is a file that keeps every write for ever."""
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return hasattr(store, "path") and os.path.getsize(store.path) > _MOST_FILE_BYTES


def collectives_started() -> dict[str, int]:
    """How many collectives this rank has started in each group. The rank that others wait for has started fewer."""
    counts = {}
    with contextlib.suppress(AttributeError):
        for group, name in tuple(process_group().distributed_c10d._world.pg_names.items()):  # type: ignore[union-attr]  # noqa: SLF001
            with contextlib.suppress(RuntimeError):  # not every backend counts
                counts[str(name)] = int(group._get_sequence_number_for_group())  # noqa: SLF001
    return counts


class Board:
    """The reports ("letters") and positions of a run's ranks, as keys in the store.

    torchrun keeps its store when it restarts the workers, and its nodes do not agree on the number of restarts. So each
    new rank 0 begins a new generation of keys. A rank that posted before that notices, and posts again.
    """

    def __init__(self, store: Any, run_key: str, *, is_reader: bool) -> None:
        self._store, self._run_key, self._prefix = store, run_key, ""
        self._awaited: dict[str, int] = {}
        self._posted: deque[dict[str, Any]] = deque(maxlen=100)
        self._aborts: dict[str, int] = {}
        self._has_asked_to_abort = False
        self._settled_at = monotonic() + _SECONDS_TO_SETTLE
        if is_reader:
            begin_generation(store)

    @property
    def may_have_to_post_again(self) -> bool:
        return bool(self._posted) and monotonic() < self._settled_at

    def renew(self) -> None:
        """Switch to the current generation of keys. Call this before each exchange."""
        prefix, self._prefix = self._prefix, run_prefix(self._store, self._run_key)
        if prefix != self._prefix:
            for letter in self._posted:
                self._write(letter)

    def post(self, letter: dict[str, Any]) -> None:
        self._posted.append(letter)
        self._write(letter)

    def _write(self, letter: dict[str, Any]) -> None:
        number = self._store.add(f"{self._prefix}/posted", 1)
        self._store.set(f"{self._prefix}/letter/{number}", _encoded(letter))

    def collect(self) -> list[dict[str, Any]]:
        """The letters not yet collected, and any that is for all runs.

        A letter that has a number but is not yet written is retried a few times.
        """
        posted, taken = (self._store.add(f"{self._prefix}/{counter}", 0) for counter in ("posted", "taken"))
        if count := max(0, min(posted - taken, _MOST_READ_AT_ONCE)):
            last = self._store.add(f"{self._prefix}/taken", count)
            self._awaited.update({f"{self._prefix}/letter/{n}": 0 for n in range(last - count + 1, last + 1)})
        letters = self._read(list(self._awaited))
        for key in letters:
            self._store.delete_key(key)
        waiting = {key: reads + 1 for key, reads in self._awaited.items() if key not in letters}
        self._awaited = {key: reads for key, reads in waiting.items() if reads < _READS_OF_A_GAP}
        return [*letters.values(), *self._read([f"{self._prefix.rpartition('/')[0]}/crash"]).values()]

    def show_position(self, rank: int, position: dict[str, Any]) -> None:
        self._store.set(f"{self._prefix}/position/{rank}", _encoded(position))

    def ask_to_abort(self) -> None:
        if not self._has_asked_to_abort:
            self._has_asked_to_abort = True
            self._store.add(f"{self._prefix}/aborts", 1)

    def is_asked_to_abort(self) -> bool:
        """A request that was there at the first look is for the ranks before a restart."""
        count: int = self._store.add(f"{self._prefix}/aborts", 0)
        return count > self._aborts.setdefault(self._prefix, count)

    def positions(self, ranks: Iterable[int]) -> dict[int, dict[str, Any]]:
        found = self._read([f"{self._prefix}/position/{rank}" for rank in ranks])
        return {int(key.rpartition("/")[2]): position for key, position in found.items()}

    def _read(self, keys: list[str]) -> dict[str, Any]:
        if keys and not self._store.check(keys):
            keys = [key for key in keys if self._store.check([key])]
        if not keys:
            return {}
        return dict(zip(keys, from_json(b"[%b]" % b",".join(self._store.multi_get(keys))), strict=True))
