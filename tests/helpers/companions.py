"""Finds the companions that a test has started, and gives them a service that is only a file."""

import contextlib
import dataclasses
import json
import os
import time
from pathlib import Path

import eventbus


def companions(data_folder=None):
    """{process id: temporary folder} of those whose XDG_DATA_HOME is this test's."""
    mark, found = os.fsencode(f"XDG_DATA_HOME={data_folder or os.environ['XDG_DATA_HOME']}"), {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            is_companion = len(words) > 3 and words[1] == "-c" and "eventbus._companion.process" in words[2]
            if is_companion and mark in (process / "environ").read_bytes().split(b"\0"):
                found[int(process.name)] = Path(words[3])
    return found


@dataclasses.dataclass
class Remote(eventbus.Sink):
    """Appends each event to a file. It blocks for as long as the file `outage` exists."""

    path: str = "remote.log"

    is_remote = fields_are_options = True

    def prepare_run(self, run):
        return os.getpid()

    def open(self):
        self.bus_context.memory["opened"] = self.bus_context.memory.get("opened", 0) + 1

    def write(self, events, state):
        while os.path.exists("outage"):
            Path("blocked").touch()
            time.sleep(0.01)
        about = {
            "in": os.getpid(),
            "prepared": self.bus_context.prepared.get(state.run),
            "opened": self.bus_context.memory["opened"],
            "first_attempt": state.first_attempt,
            "start_step": state.start and state.start.step,
            "best": state.best and state.best.value,
        }
        with open(self.path, "a") as file:
            file.writelines(json.dumps({**event.model_dump(mode="json"), **about}) + "\n" for event in events)


@dataclasses.dataclass
class Local(Remote):
    is_remote = False


def received(kind=None, path="remote.log"):
    """What a `Remote` has been sent so far."""
    lines = Path(path).read_text().split("\n")[:-1] if os.path.exists(path) else []
    return [each for each in map(json.loads, lines) if kind in (None, each["kind"])]


def install_sinks(monkeypatch):
    """Make `remote` and `local` names that the commands know, as another package's entry points would."""
    info = Path("plugins/sinks_of_tests-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: sinks-of-tests\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[eventbus.sinks]\nremote = companions:Remote\nlocal = companions:Local\n")
    monkeypatch.setenv("PYTHONPATH", str(info.parent.absolute()), prepend=os.pathsep)
