"""Merges the reports of many ranks, which tend to say the same thing at once."""

import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from eventbus import events as ev
from eventbus.events import WENT_WELL

Letter = dict[str, Any]
"""An alert's or message's fields, its `host`, and for a crash its `error`."""

_MOST_REMEMBERED = 1000
LONGEST_TEXT = 20_000
_LOST_PEER = re.compile(r"gloo|nccl|connection (closed|reset)|Dist\w*Error", re.IGNORECASE)


class RankReports:
    """What rank 0 has heard so far, by which it judges whether a letter is news."""

    def __init__(self) -> None:
        self._first_crash: Letter | None = None
        self._open: dict[str, dict[int, int]] = {}
        """For each rule, the ranks in trouble and the steps at which it began."""
        self._lock = threading.Lock()
        self._said: dict[tuple[str, str, int], None] = {}

    def news(self, letters: Sequence[Letter]) -> list[tuple[type[ev.Event], dict[str, Any]]]:
        told: list[tuple[type[ev.Event], dict[str, Any]]] = []
        topics = Counter(map(_topic, letters))
        for letter in sorted(
            letters, key=lambda each: ("error" in each and lost_a_peer(each["error"]), each.get("step", 0))
        ):
            if self._is_news(letter):
                fields: dict[str, Any] = {
                    name: letter[name] for name in ("rule", "level", "rank", "step") if name in letter
                }
                alike = topics[_topic(letter)] - 1
                also = f" (and {alike:,} more like it)" if alike else ""
                first, newline, rest = letter["text"].partition("\n")
                fields["text"] = f"on {letter['host']}: {first}{also}{newline}{rest}"
                told.append((ev.Alert if "rule" in letter else ev.Message, fields))
        return told

    def _is_news(self, letter: Letter) -> bool:
        if "error" in letter:
            self._first_crash = self._first_crash or letter
            return self._first_crash is letter
        if letter.get("is_rule"):
            return self.changes_incident(letter["rule"], letter["level"], letter["rank"], letter["step"])
        key = (*_topic(letter), letter["step"])
        is_new, self._said[key] = key not in self._said, None
        if len(self._said) > _MOST_REMEMBERED:
            del self._said[next(iter(self._said))]
        return is_new

    def changes_incident(self, rule: str, level: str, rank: int, step: int) -> bool:
        """Whether a rank's alert opens the job's incident, shows an earlier origin, or closes it."""
        with self._lock:
            ranks = self._open.setdefault(rule, {})
            if level == "info":
                return ranks.pop(rank, None) is not None and not ranks
            is_earliest = all(step < other for other in ranks.values())
            ranks[rank] = step
            return is_earliest

    def note_progress(self, time: float) -> None:
        """Forget another rank's crash once this rank has trained on for a minute, as it no longer explains an end."""
        if self._first_crash is not None and time - self._first_crash.setdefault("outlived_since", time) > 60:
            self._first_crash = None

    def blamed(self, end: ev.RunEnd, lost: str = "") -> ev.RunEnd:
        """The end with another rank's crash as its cause, if this rank has no cause of its own.

        When another rank crashes, this one is killed or loses a connection, which would hide the real error. `lost`
        tells of ranks that have gone with no report.
        """
        crash = self._first_crash
        if not may_follow_another(end):
            return end
        if lost and (crash is None or lost_a_peer(crash["error"])):
            if end.status == "interrupted" and end.error is not None:  # such as the scheduler's reason
                return end
            traceback = "" if end.error is None else end.error.traceback
            cause = ev.ErrorInfo(type="RankLost", message=lost, traceback=traceback)
            # The launcher's signal only follows from the loss. An end that rank 0 reached stays unknown.
            return end.model_copy(update={"status": "unknown" if end.status == "unknown" else "failed", "error": cause})
        if crash is None:
            return end
        error = {**crash["error"], "message": f"on rank {crash['rank']} ({crash['host']}): {crash['error']['message']}"}
        return end.model_copy(update={"status": "failed", "error": ev.ErrorInfo(**error)})


def short_error(error: ev.ErrorInfo) -> dict[str, str]:
    """As much of it as goes through the store."""
    return {"type": error.type, "message": error.message[:2000], "traceback": error.traceback[-LONGEST_TEXT:]}


def crash_report(error: ev.ErrorInfo) -> Letter:
    """A letter's fields, without the place."""
    short = short_error(error)
    text = f"{error.type}: {short['message']}\n{short['traceback']}"
    return {"rule": "crash", "level": "error", "text": text, "error": short}


def _topic(letter: Letter) -> tuple[str, str]:
    return (letter["rule"], letter["level"]) if letter.get("is_rule") else (letter.get("rule", ""), letter["text"])


def may_follow_another(end: ev.RunEnd) -> bool:
    """Whether another rank's death could be why this one ends."""
    has_own_cause = end.error is not None and end.status == "failed" and not lost_a_peer(dict(end.error))
    return end.status not in WENT_WELL and not has_own_cause


def lost_a_peer(error: Mapping[str, str]) -> bool:
    return bool(_LOST_PEER.search(f"{error['type']} {error['message']}"))
