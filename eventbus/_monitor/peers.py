"""What rank 0 knows of the other ranks that have its run: how far they are, their values, and how they ended."""

import math
from collections.abc import Iterable
from time import monotonic
from typing import Any

from eventbus import events as ev
from eventbus._monitor.packing import Post, read_heading
from eventbus._monitor.tally import Place, Tally

_MOST_PLACES = 200_000
_MOST_REPEATS = 1000
_WORST_FIRST = ("failed", "interrupted", "unknown", "stopped")


class Peers:
    def __init__(self, start_step: int) -> None:
        self._start_step = start_step
        self.tallies: dict[Place, Tally] = {}
        self.reached: dict[int, float] = {}
        """The steps that each rank has made. For one that has ended it is infinite, as nothing more will come."""
        self.in_pass: dict[int, float] = {}
        """When each rank that is evaluating or predicting last said so."""
        self.shared_splits: set[str] = set()
        """Those whose last result other ranks had too, whether or not theirs came in time."""
        self.late: set[int] = set()
        """The ranks that a step has waited for in vain, until they move again."""
        self.done_before: float = 0
        """Values from before this step are too late."""
        self._forgotten = Place(-1, "", "", 0, 0)
        self._work: dict[int, dict[str, float]] = {}
        self._ends: dict[int, dict[str, Any]] = {}

    def read(self, posts: Iterable[Post]) -> None:
        alike: dict[tuple[bytes, int], list[bytes]] = {}
        for post, tables in posts:
            steps_before = self._start_step if post["counts_from_zero"] else 0
            post["reached"] += steps_before
            self._note_state(post)
            for heading, values in tables:
                alike.setdefault((heading, steps_before), []).append(values)
        for (heading, steps_before), of_ranks in alike.items():
            self._add_tables(heading, steps_before, of_ranks)

    def _add_tables(self, heading: bytes, steps_before: int, of_ranks: list[bytes]) -> None:
        names, places = read_heading(heading)
        row_bytes = 8 * len(names)
        for at, place in enumerate(places):
            if steps_before:
                place = place._replace(reached=place.reached + steps_before, step=place.step + steps_before)
            if place.split:
                self.shared_splits.add(place.split)
            if place not in self.tallies:
                if self._is_left_out(place):
                    continue
                self.tallies[place] = Tally()
            row = slice(at * row_bytes, (at + 1) * row_bytes)
            self.tallies[place].rows.setdefault(names, []).extend([each[row] for each in of_ranks])

    def _is_left_out(self, place: Place) -> bool:
        if place.reached < self.done_before or len(self.tallies) >= _MOST_PLACES:
            return True
        return place[:4] == self._forgotten[:4] and place.repeat <= self._forgotten.repeat

    def _note_state(self, post: dict[str, Any]) -> None:
        rank = post["rank"]
        if post["reached"] != self.reached.get(rank):
            self.late.discard(rank)
        self.reached[rank], self._work[rank] = post["reached"], post["work"]
        if post["in_pass"]:
            self.in_pass[rank] = monotonic()
        else:
            self.in_pass.pop(rank, None)
        if post["end"] is not None:
            self.reached[rank], self._ends[rank] = math.inf, post["end"]

    def tally_at(self, place: Place) -> Tally:
        """For rank 0's own value. Tallies are cleared step by step, but a program may log on and on and make none."""
        if place.repeat >= _MOST_REPEATS:
            self._forgotten = place._replace(repeat=place.repeat - _MOST_REPEATS)
            self.tallies.pop(self._forgotten, None)
        return self.tallies.setdefault(place, Tally())

    def behind(self, step: float) -> set[int]:
        return {rank for rank, reached in self.reached.items() if reached < step}

    def is_pass_going_on(self, step: int, since: float) -> bool:
        """Whether a rank has said after `since` that it is in a pass at this step. Any thread may ask."""
        return any(heard > since and self.reached[rank] == step for rank, heard in self.in_pass.copy().items())

    def work(self) -> list[dict[str, float]]:
        """What each rank has counted so far. Any thread may ask."""
        return list(self._work.values())

    def job_end(self, end: ev.RunEnd, *, can_hear: bool) -> ev.RunEnd:
        """Rank 0's end, unless that went well and another rank's did not."""
        if end.status not in ev.WENT_WELL:
            return end
        ends = {rank: each for rank, each in sorted(self._ends.items()) if each["status"] in _WORST_FIRST}
        worst = min(ends, key=lambda rank: _WORST_FIRST.index(ends[rank]["status"]), default=None)
        if worst is not None and (theirs := ends[worst])["status"] != "stopped":
            error = theirs["error"] or {"type": "RankNotFinished", "message": f"its status is {theirs['status']}"}
            error["message"] = f"on rank {worst} ({theirs['host']}): {error['message']}"
            return end.model_copy(update={"status": theirs["status"], "error": ev.ErrorInfo(**error)})
        if can_hear and (going := sorted(self.behind(math.inf))):
            more = f" and {len(going) - 1:,} more" if len(going) > 1 else ""
            text = f"rank 0 {end.status}, but no end was heard from rank {going[0]}{more}"
            error = ev.ErrorInfo(type="RankNotFinished", message=text)
            return end.model_copy(update={"status": "unknown", "error": error})
        return end if worst is None else end.model_copy(update={"status": "stopped"})
