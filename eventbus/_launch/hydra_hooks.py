"""Makes each trial of a Hydra sweep a run of its own, with its overrides as settings."""

import functools
from typing import Any

from eventbus._launch.listener import listener
from eventbus._launch.patching import guard
from eventbus._run import exits
from eventbus._run.command import use_words
from eventbus._run.options import RunOptions


def hook(module: Any) -> None:
    original = module.run_job

    @functools.wraps(original)
    def run_job(task_function: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        trial = _Trial()
        with guard, listener.lock:
            trial.begin(config)
        returned = original(task_function, config, *args, **kwargs)
        with guard, listener.lock:
            trial.end(returned)
        return returned

    module.run_job = run_job


class _Trial:
    def begin(self, config: Any) -> None:
        overrides = [str(each) for each in config.hydra.overrides.task]
        listener.end_closed()
        use_words(overrides)
        listener.trial = f" trial {config.hydra.job.get('num', 0)}"
        self._empty_run = listener.new_run("hydra", RunOptions(sinks=[]))
        self._runs_before = exits.runs_so_far()

    def end(self, returned: Any) -> None:
        # Hydra keeps a trial's exception, and goes on to the next.
        error = returned._return_value if returned.status.name == "FAILED" else None  # noqa: SLF001
        listener.end_all(error)
        if error is not None and exits.runs_so_far() == self._runs_before:
            self._empty_run.begin()
            self._empty_run.finish(None, error)
        use_words(None)
        listener.trial = ""
