"""Starts the command, before anything slow has been imported."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eventbus._bus.sink_names import DISPLAYS, check_name, is_known, split_names
from eventbus._launch.causes import memory_kills
from eventbus._launch.job import VARIABLE, Job, id_from_environment
from eventbus._launch.relay import SignalRelay
from eventbus._view.paths import DEFAULT_FOLDER, file_stem, run_stem, url_warning


def run(command: Sequence[str], sinks: list[str], name: str | None, labels: dict[str, Any]) -> int:
    command = [sys.executable, *command] if command[0].endswith(".py") else list(command)
    for sink in sinks:
        check_name(sink.partition(":")[0])
    from_environment = split_names(os.environ.pop("EVENTBUS_SINKS", ""))
    sinks = [*sinks, *(each for each in from_environment if is_known(each.partition(":")[0]))]
    stand_in, title = os.urandom(6).hex(), name or _name_of(command)
    file = next((each for each in sinks if each.partition(":")[0] == "jsonl"), "jsonl")
    displays = [each for each in sinks if each in DISPLAYS]
    with tempfile.TemporaryDirectory(prefix="eventbus-") as folder:
        job = Job(
            folder, os.getpid(), _event_file(file, title, stand_in), displays, title, bool(name), labels, stand_in
        )
        # A name that we do not know may be one that the script registers.
        environment = _environment(job, [each for each in from_environment if each not in sinks])
        offset = os.path.getsize(job.file) if os.path.isfile(job.file) else 0
        began, kills = time.time(), memory_kills()
        with SignalRelay() as relay:
            try:
                process = subprocess.Popen(command, env=environment, close_fds=False)
            except OSError as error:
                print(f"eventbus: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
                return 127 if isinstance(error, FileNotFoundError) else 126
            relay.pass_on_to(process)
            try:
                from eventbus._launch.supervisor import Supervisor

                others = [each for each in sinks if each != file and each not in displays]
                Supervisor(job, process, others, offset, began, kills).run(relay.signals)
            except Exception as error:  # the job goes on, and its exit code is still ours to give
                print(f"eventbus: the job is no longer supervised: {error!r}", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
            code = process.wait()
    return _end_like(code)


def _name_of(command: Sequence[str]) -> str:
    script = next((Path(each).stem for each in command if each.endswith((".py", ".sh"))), None)
    module = command[command.index("-m") + 1] if "-m" in command[:-1] else None
    words = [Path(command[0]).name, *(each for each in command[1:2] if each.isalpha())]
    return script or module or "-".join(words)


def _event_file(sink: str, name: str, unique: str) -> str:
    target = os.path.expanduser(sink.partition(":")[2])
    if warning := url_warning(target):
        print(f"eventbus: {warning}", file=sys.stderr)
    if target.endswith(("/", os.sep)) or os.path.isdir(target):
        target = os.path.join(target, f"{run_stem(name, id_from_environment() or unique)}.jsonl")
    return os.path.abspath(target or os.path.join(DEFAULT_FOLDER, f"{file_stem(name)}.jsonl"))


def _environment(job: Job, sinks: list[str]) -> dict[str, str]:
    paths = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")]
    added = {VARIABLE: json.dumps(job._asdict()), "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    return {**os.environ, **added, **({"EVENTBUS_SINKS": ",".join(sinks)} if sinks else {})}


def _end_like(code: int) -> int:
    """End as the command did. A shell stops its loop on Ctrl-C only if its child died of the signal."""
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code if code >= 0 else 128 - code
