"""Starts the command, before anything slow has been imported."""

import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from eventbus._bus.sink_names import DISPLAYS, check_name, is_known, split_names
from eventbus._launch.causes import memory_kills
from eventbus._launch.job import IN_SCRIPT_VARIABLE, LINE, Job, script_of
from eventbus._launch.relay import SignalRelay
from eventbus._launch.tap import Tap
from eventbus._support.inherited import VARIABLE, Inherited
from eventbus._support.rank import find_ranks
from eventbus._view.paths import FOLDER_VARIABLE, default_folder, local_path, spare_folder
from eventbus._view.urls import Place, require_library, staging_folder, url_in


def run(command: Sequence[str], sinks: list[str], options: dict[str, Any], read: Sequence[str] = ()) -> int:
    """`options` are those of the command line, which win over the script's. `read` has patterns for its output."""
    command = [sys.executable, *command] if command[0].endswith(".py") else list(command)
    for sink in sinks:
        check_name(sink.partition(":")[0])
    options, patterns = _with_checked_config(options), _patterns(read)
    from_environment = split_names(os.environ.pop("EVENTBUS_SINKS", ""))
    os.environ.pop(VARIABLE, None)
    os.environ.pop(IN_SCRIPT_VARIABLE, None)
    sinks = [*sinks, *(each for each in from_environment if is_known(each.partition(":")[0]))]
    copies = _place_the_record([each.partition(":")[2] for each in sinks if each.partition(":")[0] == "jsonl"])
    displays = [each for each in sinks if each in DISPLAYS]
    others = [each for each in sinks if each.partition(":")[0] != "jsonl" and each not in displays]
    attempt = os.urandom(6).hex()
    with contextlib.ExitStack() as cleanup:
        folder = tempfile.mkdtemp(prefix="eventbus-")
        folder_cleanup = cleanup.enter_context(contextlib.ExitStack())
        folder_cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        name = options.get("name") or _name_of(command)
        starting = cleanup.enter_context(_starting_file(attempt))
        line_path, inside = os.path.join(folder, LINE), [*displays, *copies]
        job = Inherited(line_path, inside, name, options, command, attempt, time.time(), starting)
        os.mkfifo(job.line, 0o600)
        line = os.open(job.line, os.O_RDWR)  # open from before the job starts, and with no end when a process exits
        # A name that we do not know may be one that the script registers.
        environment = _environment(job, [each for each in from_environment if each not in sinks])
        kills = memory_kills()
        with contextlib.closing(Tap(is_wanted=options.get("output", True))) as tap, SignalRelay() as relay:
            try:
                process = tap.start(command, environment)
            except OSError as error:
                print(f"eventbus: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
                return 127 if isinstance(error, FileNotFoundError) else 126
            relay.pass_on_to(process)
            try:
                from eventbus._launch.evidence import Evidence
                from eventbus._launch.feed import Feed
                from eventbus._launch.output import JobOutput
                from eventbus._launch.supervisor import Supervisor

                feed, evidence = Feed(job, line, others), Evidence(Job(folder), process, relay.signals, kills)
                Supervisor(job, feed, process, evidence, patterns, JobOutput(tap, command, folder)).run()
                if feed.has_companion:  # which removes the folder once it is done with it
                    folder_cleanup.pop_all()
            except Exception as error:  # the job goes on, and its exit code is still ours to give
                print(f"eventbus: the job is no longer supervised: {error!r}", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
            code = process.wait()
    return _end_like(code)


def _with_checked_config(options: dict[str, Any]) -> dict[str, Any]:
    if "config" not in options:
        return options
    from eventbus._support.config_files import load_config

    load_config(path := local_path(options["config"]))
    return {**options, "config": str(path)}


def _patterns(texts: Sequence[str]) -> list[Any]:
    if not texts:
        return []
    from eventbus._heard.patterns import Pattern

    return list(map(Pattern, texts))


@contextlib.contextmanager
def _starting_file(attempt: str) -> Iterator[str]:
    """Empty if there is none: another rank's job is not recorded, and a session finds a spare folder by itself."""
    root = staging_folder(default) if isinstance(default := default_folder(), str) else default
    if root == Path("runs").absolute() and not os.path.exists(root):  # the script may mean to make that itself
        root = spare_folder(root)
    path, is_new = root / f"starting-{attempt}.jsonl", not os.path.exists(root)
    if find_ranks().rank == 0:
        with contextlib.suppress(OSError):
            root.mkdir(parents=True, exist_ok=True)
            path.touch()
    try:
        yield str(path) if os.path.exists(path) else ""
    finally:
        with contextlib.suppress(OSError):
            path.unlink(missing_ok=True)
            path.with_name(f".taken-{attempt}").unlink(missing_ok=True)
            if is_new:  # and only if nothing else has been put there
                root.rmdir()


def _place_the_record(targets: list[str]) -> list[str]:
    """The first folder among the `jsonl` sinks' targets is the record's. Returns sinks for the others."""
    folders = [each for each in targets if each.endswith(("/", os.sep)) or os.path.isdir(os.path.expanduser(each))]
    record = folders[0] if folders else default_folder()
    os.environ[FOLDER_VARIABLE] = _absolute(record)
    others = [each for each in targets if each and each != record]
    return [f"jsonl:{_absolute(each)}{os.sep if each in folders else ''}" for each in others]


def _absolute(target: Place) -> str:
    """The command may change directory."""
    if (url := url_in(target)) is None:
        return str(local_path(target))
    require_library(url)
    return url


def _name_of(command: Sequence[str]) -> str:
    script = Path(script_of(command) or "").stem
    module = command[command.index("-m") + 1] if "-m" in command[:-1] else None
    words = [Path(command[0]).name, *(each for each in command[1:2] if each.isalpha())]
    return script or module or "-".join(words)


def _environment(job: Inherited, sinks: list[str]) -> dict[str, str]:
    paths = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")]
    added = {VARIABLE: json.dumps(job._asdict()), "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    if sinks:
        added["EVENTBUS_SINKS"] = ",".join(sinks)
    return {**os.environ, **added}


def _end_like(code: int) -> int:
    """End as the command did. A shell stops its loop on Ctrl-C only if its child died of the signal."""
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code if code >= 0 else 128 - code
