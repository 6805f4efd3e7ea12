"""What a job has said on its line."""

import contextlib
import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from eventbus._bus.line import Message
from eventbus._record.decoding import Decoder
from eventbus.events import Event


class Urgent(NamedTuple):
    """A start, an alert or an end that came on the line."""

    event: Event
    heard_at: float


class Heard:
    """One thread adds to it, and others read it. So its lists only grow."""

    def __init__(self, speaker: int) -> None:
        self.speaker = speaker
        """The process id of the job, or of its supervisor."""
        self.runs: set[str] = set()
        """The job's attempts. Other jobs may have some in the same folders."""
        self.exited: set[str] = set()
        """Those whose process has exited by itself, and left their end to whoever sees its exit code."""
        self.ended: set[str] = set()
        self.folders: list[Path] = []
        self.urgent: list[Urgent] = []
        self.files: dict[str, Path] = {}
        self.copies: dict[str, set[Path]] = {}
        self.said_farewell = False
        self.is_over = False
        """Whether the speaker has said farewell, or has gone."""
        self._decoder = Decoder("the job's line", lambda key, text: None, is_recognised=True)

    def take(self, message: Message) -> None:
        run, kind = message.get("run", ""), message.get("kind")
        if kind == "file":
            self.runs.add(run)
            self.files[run] = path = Path(message["path"])
            self.folders += [*map(Path, message["related"]), path.parent]
        elif kind == "exit":
            self.exited.add(run)
        elif kind == "copy":
            self.copies.setdefault(run, set()).add(Path(message["path"]))
        elif kind == "event":
            self.runs.add(run)
            if message["is_end"]:
                self.ended.add(run)
            events = self._decoder.decode([message["line"].encode().strip()], 0)
            self.urgent += [Urgent(each, time.time()) for each in events if isinstance(each, Event)]


def messages_in(lines: Iterable[bytes]) -> Iterable[Any]:
    for line in lines:
        with contextlib.suppress(ValueError):  # two processes wrote at once, and the record has the rest
            yield json.loads(line)
