"""A mailbox and a notice board on torch.distributed's own store. No call waits for a key."""

import json
import os
from typing import Any

from eventbus._support.rank import process_group

_MOST_READ_AT_ONCE = 256
_READS_OF_A_GAP = 20


def default_store() -> Any | None:
    """A connection of our own where torch can give one, so that we never hold the lock of the trainer's."""
    if (distributed := process_group()) is None:
        return None
    store = distributed.distributed_c10d._get_default_store()
    return store.clone() if hasattr(store, "clone") else store


def collectives_started() -> int:
    """Ranks at the same step differ in this: the one that the others wait for has started fewer."""
    try:
        return int(process_group().group.WORLD._get_sequence_number_for_group())  # type: ignore[union-attr]
    except (AttributeError, RuntimeError):
        return 0


class Board:
    def __init__(self, store: Any) -> None:
        self._store = store
        # torchrun keeps its store when it restarts the workers.
        self._prefix = f"eventbus/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
        self._awaited: dict[str, int] = {}

    def post(self, letter: dict[str, Any]) -> None:
        number = self._store.add(f"{self._prefix}/posted", 1)
        self._store.set(f"{self._prefix}/letter/{number}", json.dumps(letter))

    def collect(self) -> list[dict[str, Any]]:
        """Letters not yet collected. One that is numbered but not written is asked for a few more times."""
        posted, taken = (self._store.add(f"{self._prefix}/{counter}", 0) for counter in ("posted", "taken"))
        if count := max(0, min(posted - taken, _MOST_READ_AT_ONCE)):
            last = self._store.add(f"{self._prefix}/taken", count)
            self._awaited.update({f"{self._prefix}/letter/{n}": 0 for n in range(last - count + 1, last + 1)})
        letters = self._read(list(self._awaited))
        for key in letters:
            self._store.delete_key(key)
        waiting = {key: reads + 1 for key, reads in self._awaited.items() if key not in letters}
        self._awaited = {key: reads for key, reads in waiting.items() if reads < _READS_OF_A_GAP}
        return list(letters.values())

    def show_position(self, rank: int, position: dict[str, Any]) -> None:
        self._store.set(f"{self._prefix}/position/{rank}", json.dumps(position))

    def positions(self, world_size: int) -> dict[int, dict[str, Any]]:
        found = self._read([f"{self._prefix}/position/{rank}" for rank in range(world_size)])
        return {int(key.rpartition("/")[2]): position for key, position in found.items()}

    def _read(self, keys: list[str]) -> dict[str, Any]:
        if keys and not self._store.check(keys):
            keys = [key for key in keys if self._store.check([key])]
        return dict(zip(keys, map(json.loads, self._store.multi_get(keys)), strict=True)) if keys else {}
