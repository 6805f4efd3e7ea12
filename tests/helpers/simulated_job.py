"""A job that trains, saves and dies when it is told to, in this process or in one of its own."""

import multiprocessing
import os
import signal
from pathlib import Path

import eventbus
from eventbus._record import attempt_file, column_cache, columns, event_file, folds, lines
from eventbus.extending import RunOptions
from eventbus.testing import Recorder

# With these, a few steps take the paths that a long run takes.
SMALL_LIMITS = [
    (attempt_file, "_BYTES_BETWEEN_SUMMARIES", 0),
    (attempt_file, "_BYTES_BETWEEN_MARKS", 0),
    (attempt_file, "_EVENT_BYTES_A_BYTE_OF_SUMMARY", 0.2),
    (attempt_file, "_EVENT_BYTES_A_BYTE_OF_MARKS", 1),
    (folds, "_BYTES_WORTH_CACHING", 0),
    (column_cache, "_BYTES_WORTH_CACHING", 0),
    (columns, "_BATCH_BYTES", 200),
    (lines, "_CHUNK_BYTES", 700),
    (event_file, "HEARTBEAT_SECONDS", 3600),  # so that a file changes only when its job is told something
]
# Each child runs the main script's imports again, which are pytest's.
_PRELOADED = [
    __name__,
    "pytest",
    "eventbus.adapters.loop",
    *(f"eventbus.sinks.tensorboard.{n}" for n in ("sink", "run")),
]


class Job:
    """It has written everything by the time that a call returns."""

    def __init__(self, options, start, previews=(), sinks=()):
        """`previews` has the results of evaluations that come before the checkpoint is loaded, as a trainer's can."""
        options, earlier, self._recorder = {"system": False, "alerts": False, **options}, [], Recorder()
        self._previews = []
        for value in previews:
            preview = eventbus.Session(RunOptions(sinks=list(sinks), **options), task="evaluate", follows=earlier)
            eventbus.Run(preview).evaluated("early", score=value)
            preview.finish()
            earlier = [preview.lineage]
            self._previews.append(preview.start.run)
        start = {**start, "follows": [*earlier, *start.get("follows", ())]}
        self._session = eventbus.Session(RunOptions(sinks=[*sinks, self._recorder], **options), **start)
        self._run = eventbus.Run(self._session)

    def tell(self, method=None, *arguments, **keywords):
        """Call a method of the run. Returns what the job then knows of itself."""
        if method is not None:
            getattr(self._run, method)(*arguments, **keywords)
        assert self._run.bus.flush(30)
        state = self._recorder.state
        return {
            "lineage": self._session.lineage,
            "previews": self._previews,
            "id": state.id,
            "first_attempt": state.first_attempt,
            "knows_past": state.knows_past,
            "best": state.best and (state.best.value, state.best.step),
            "run_status": state.run_status,
        }

    def kill(self):
        """Leaves the files as a kill would. The process lives on, which the test has to hide."""
        path = self._session._opened.file.path
        own = [path, path.with_suffix(".marks"), path.with_suffix(".summary.json")]
        before = {each: each.read_bytes() for each in own if each.exists()}
        self._run.finish()
        for each in own:
            each.unlink(missing_ok=True)
        for each, data in before.items():
            each.write_bytes(data)


class JobInProcess:
    def __init__(self, *arguments):
        processes = multiprocessing.get_context("forkserver")
        processes.set_forkserver_preload(_PRELOADED)
        self._pipe, theirs = processes.Pipe()
        self._process = processes.Process(target=_serve, args=(Path.cwd(), theirs, arguments), daemon=True)
        self._process.start()
        theirs.close()

    def tell(self, method=None, *arguments, **keywords):
        self._pipe.send((method, arguments, keywords))
        answer = self._pipe.recv()
        if method == "finish":
            self._process.join()
        return answer

    def kill(self):
        os.kill(self._process.pid, signal.SIGKILL)
        self._process.join()


def _serve(folder, pipe, arguments):
    os.chdir(folder)
    for limit in SMALL_LIMITS:
        setattr(*limit)
    job, method = Job(*arguments, sinks=["tensorboard:board"]), None
    while method != "finish":
        method, arguments, keywords = pipe.recv()
        pipe.send(job.tell(method, *arguments, **keywords))
