"""One rank's side of the exchange, through torch.distributed's store, that picks a job's last step.

1. Each rank posts a promise not to pass some step without an answer. The largest becomes the last step.
2. The ranks meet twice. Only one that is woken from the second meeting may stop, so a rank that loses the store goes
   on, and the others miss it and go on too.

`compare_set` gives each part one result for all ranks, also when one of them gives up. No exchange can make its last
message certain. So the first meeting lines the ranks up, and the store wakes them all from the second in one go.
"""

import contextlib
import json
from collections.abc import Callable, Collection
from datetime import timedelta
from time import monotonic, sleep
from typing import Any, NamedTuple

from eventbus._monitor.store import run_prefix

Result = int | str
"""The last step, or the reason why there is none."""

_BELL = "eventbus/stops"
_SECONDS_TO_ANSWER = 5.0
# These two are for all ranks together, so that the store's load does not grow with the job.
_IDLE_READS_A_SECOND = 90
_BUSY_READS_A_SECOND = 5000
_MOST_NAMED = 4


class Promise(NamedTuple):
    limit: int
    """The rank holds still if it reads `should_stop` at this step or a later one."""
    step: int
    reads: list[int]
    """The latest steps at which it read `should_stop`."""


def seconds_between_looks(world_size: int) -> float:
    return max(0.2, world_size / _IDLE_READS_A_SECOND)


def seconds_to_answer(world_size: int) -> float:
    return _SECONDS_TO_ANSWER + seconds_between_looks(world_size)


class Ballot:
    """The rounds of one run. Any call raises if the store is gone."""

    def __init__(self, store: Any, rank: int, world_size: int, run_key: str) -> None:
        self._store, self._rank, self._world_size, self._run_key = store, rank, world_size, run_key
        self._patience = seconds_to_answer(world_size)
        self._rings = 0
        self._prefix = ""

    def is_called(self) -> bool:
        """Whether a rank has called a round since the last look. While none has, this is one read."""
        rings, self._rings = self._rings, self._store.add(_BELL, 0)
        if rings == self._rings:
            return False
        self._find_round()
        return self._has("called")

    def call(self) -> None:
        """Join the round that is open, or else open one."""
        self._find_round()
        if not self._has("called"):
            self._store.set(f"{self._prefix}/called", "")
            self._store.add(_BELL, 1)

    def _find_round(self) -> None:
        run, count = f"{run_prefix(self._store, self._run_key)}/stop", 0
        while self._store.check([f"{run}/{count}/last"]):
            count += 1
        self._prefix = f"{run}/{count}"

    def excuse(self) -> None:
        """Say that this rank is there, but has not read `should_stop` yet."""
        self._post("excuses", None)

    def result(self) -> Result | None:
        """The last step that the promises give, once they are all in. It does not bind until `confirm` says so."""
        return self._read("last") if self._has("last") else None

    def promise(self, promise: Promise, is_wanted: Callable[[], bool]) -> Result:
        if self._post("promises", promise):
            promises = {rank: Promise(*each) for rank, each in self._posted("promises").items()}
            return self._decide("last", _last_step(promises))
        deadline = monotonic() + self._patience
        while (result := self.result()) is None:
            if not is_wanted():
                return self._decide("last", f"the run has ended on rank {self._rank}")
            if monotonic() > deadline:
                return self._decide("last", self._who_is_missing("promises"))
            sleep(max(0.01, self._world_size / _BUSY_READS_A_SECOND))
        return result

    def confirm(self, meeting: str, last: int) -> Result:
        """Wait for all ranks to say that they know the last step."""
        if self._post(f"at {meeting}", None):
            return self._decide(meeting, last)
        try:
            self._store.wait([f"{self._prefix}/{meeting}"], timedelta(seconds=self._patience))
        except RuntimeError:
            return self._decide(meeting, self._who_is_missing(f"at {meeting}"))
        with contextlib.suppress(RuntimeError):  # the others were woken too, and one may have taken the store with it
            return self._read(meeting)
        return last

    def _who_is_missing(self, topic: str) -> str:
        missing = set(range(self._world_size)) - self._posted(topic).keys()
        if topic == "promises" and (unread := missing & self._posted("excuses").keys()):
            return f"should_stop has not been read after a step on {_named(unread)}"
        if not missing:
            return "the store was too slow"
        return f"no answer came from {_named(missing)}; every rank must track the run and reach the store"

    def _post(self, topic: str, value: object) -> bool:
        """Returns whether this rank was the last to post."""
        self._store.append(f"{self._prefix}/{topic}", json.dumps([self._rank, value]) + "\n")
        return bool(self._store.add(f"{self._prefix}/{topic}/count", 1) == self._world_size)

    def _posted(self, topic: str) -> dict[int, Any]:
        if not self._has(topic):
            return {}
        return dict(map(json.loads, self._store.get(f"{self._prefix}/{topic}").splitlines()))

    def _decide(self, key: str, result: Result) -> Result:
        """The first result that any rank offers holds for all."""
        decided: Result = json.loads(self._store.compare_set(f"{self._prefix}/{key}", "", json.dumps(result)))
        return decided

    def _read(self, key: str) -> Result:
        decided: Result = json.loads(self._store.get(f"{self._prefix}/{key}"))
        return decided

    def _has(self, key: str) -> bool:
        return bool(self._store.check([f"{self._prefix}/{key}"]))


def _last_step(promises: dict[int, Promise]) -> Result:
    # A rank stops at its first read from the last step on, which is the same step only if all read at the same steps.
    reads = {step for each in promises.values() for step in each.reads}
    skipping = [
        rank
        for rank, each in promises.items()
        if any(each.reads[0] < step < each.step for step in reads.difference(each.reads))
    ]
    if skipping:
        return f"should_stop is not read on {_named(skipping)} at the same steps as on the others"
    return max(each.limit for each in promises.values())


def _named(ranks: Collection[int]) -> str:
    names = ", ".join(map(str, sorted(ranks)[:_MOST_NAMED]))
    if len(ranks) > _MOST_NAMED:
        names += f" and {len(ranks) - _MOST_NAMED} more"
    return f"rank {names}" if len(ranks) == 1 else f"ranks {names}"
