"""A logger, for Lightning's `logger=` and for Fabric."""

import dataclasses
import itertools
import os
import sys
import uuid
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from eventbus import Session
from eventbus import events as ev
from eventbus.adapters._arguments import default_sinks
from eventbus.adapters._framework import FrameworkCallback
from eventbus.adapters._splits import without_prefixes
from eventbus.adapters.lightning._packages import base_class, derive_from_all
from eventbus.adapters.lightning._trainer import PREFIXES, is_among_batches, step_at_start
from eventbus.adapters.loop import Run
from eventbus.extending import RunOptions, Sinks, script_name

if TYPE_CHECKING:
    from lightning.pytorch.loggers import CSVLogger
else:
    CSVLogger = base_class("loggers.CSVLogger")


# A trainer asks only its own CSV and TensorBoard loggers for their `log_dir`. For any other it takes `save_dir`, which
# all runs share, and LightningCLI then refuses to start the second.
class EventBusLogger(CSVLogger):
    """Reports what is logged, as `Run.record` does. The keywords are those of `eventbus.attach`.

        Trainer(logger=EventBusLogger(sinks=["terminal", "jsonl"]))

    A trainer gives a logger only every `log_every_n_steps`th step. With Fabric, end the run with `finalize`.
    Checkpoints go to `<save_dir>/<name>/<version>/checkpoints`, by default under the trainer's `default_root_dir`.
    """

    def __init__(self, sinks: Sinks = None, *, save_dir: str | os.PathLike[str] | None = None, **options: Any) -> None:
        derive_from_all(EventBusLogger, "loggers.CSVLogger")
        self._options = RunOptions(
            sinks=default_sinks() if sinks is None and "bus" not in options else sinks, **options
        )
        given_id = os.environ.get("EVENTBUS_ID", "").strip() if self._options.id is None else str(self._options.id)
        self._folder_name = given_id or uuid.uuid4().hex[:12]
        self._unused_id = None if given_id else self._folder_name
        self._parent_folder = None if save_dir is None else os.fspath(save_dir)
        self._attempt_folder = _new_folder(os.path.join(self.root_dir, self._folder_name))
        self._session: Session | None = None
        self._config: dict[str, Any] = {}
        self._module: Any = type(None)
        self._first_step = 0
        self._lineage: list[Mapping[str, str]] = []

    @property
    def name(self) -> str:
        return self._options.name or script_name()

    @property
    def version(self) -> str:
        """The id that was given, or else the one that a run from step 0 gets."""
        return self._folder_name

    @property
    def save_dir(self) -> str | None:  # type: ignore[override]
        return self._parent_folder

    @property
    def root_dir(self) -> str:
        return os.path.join(self.save_dir or "", self.name)

    @property
    def log_dir(self) -> str:
        """The run's folder or, if an earlier attempt has used that, a new one inside it."""
        return self._attempt_folder

    @property
    def experiment(self) -> Run | None:
        """The run, for images and messages.

        It is None until something is logged, as a trainer reads this much earlier.
        """
        return None if self._session is None else Run(self._session)

    def log_hyperparams(self, params: Any = None, *args: Any, **kwargs: Any) -> None:
        if params is None:
            return
        settings = dict(params if isinstance(params, Mapping) else vars(params))
        self._config.update(settings)
        if self._session is not None:
            self._session.update_config(settings)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """A trainer calls this as it starts, and it is a logger's only way to the trainer."""
        self._module = weakref.ref(model)
        trainer = self._trainer()
        self._first_step = 0 if trainer is None else step_at_start(trainer)

    def _trainer(self) -> Any:
        try:
            trainer = self._module().trainer
        except (AttributeError, RuntimeError):  # there is no module, or it has no trainer
            return None
        return trainer if hasattr(type(trainer), "fit") else None  # Fabric gives a stand-in

    def _is_needless(self) -> bool:
        """Our callback sees more than a logger does, so where there is one, it alone reports."""
        return any(isinstance(each, FrameworkCallback) for each in getattr(self._trainer(), "callbacks", ()))

    def _started(self) -> Session:
        if self._session is None:
            trainer = self._trainer()
            is_fit = trainer is None or trainer.state.fn == "fit"
            step, options = self._first_step, self._options
            if is_fit and not step and self._unused_id is not None:  # a resume must keep the id that its run has
                options, self._unused_id = dataclasses.replace(options, id=self._unused_id), None
            self._session = Session(
                options,
                task="train" if is_fit else "evaluate",
                start_step=step,
                model=self._module(),
                config=self._config,
                follows=self._lineage if step else [],
                can_stop=False,
            )
            if is_fit:
                self._lineage = [self._session.lineage]
        return self._session

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        trainer = self._trainer()
        if trainer is None:
            self._started().record(metrics, step)
        elif not self._is_needless():
            self._log_for(trainer, {name: value for name, value in metrics.items() if name != "epoch"})

    def _log_for(self, trainer: Any, metrics: dict[str, Any]) -> None:
        """Record metrics at the trainer's `global_step`.

        The `step` that a logger is given counts from 0, and during an evaluation it counts batches instead.
        """
        session = self._started()
        if not (trainer.validating or trainer.testing):
            session.record(without_prefixes(metrics, *PREFIXES["train"]), trainer.global_step)
        elif metrics and not is_among_batches(trainer):  # one batch's value is no result, and must not be the best
            split = "test" if trainer.testing else "val"
            session.record({}, trainer.global_step)
            session.emit(ev.EvalEnd, split=split, metrics=without_prefixes(metrics, *PREFIXES[split]))

    def save(self) -> None:
        """Do nothing. The sinks write by themselves."""

    def finalize(self, status: str) -> None:
        trainer = self._trainer()
        if trainer is not None and status == "finished" and trainer.state.status == "running":
            return  # Lightning says this before it requeues a SLURM job, and trains on until SIGTERM
        went_well = status in ("success", "finished")
        if not went_well and not self._is_needless():
            self._started()
        session, self._session = self._session, None
        if session is None:
            return
        if trainer is not None and session.start.task == "train" and trainer.global_step > session.step:
            session.record({}, trainer.global_step)  # a checkpoint may be from after the last step that was logged
        error = None if went_well else sys.exc_info()[1]
        if trainer is not None and trainer.received_sigterm and isinstance(error, SystemExit):
            session.finish("interrupted", error)  # the signal may have come before the run began to listen
        elif went_well or error is not None:
            session.finish(None, error)
        else:
            session.finish("failed" if status == "failed" else "stopped")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_session": None, "_module": type(None)}


def _new_folder(folder: str) -> str:
    later = (os.path.join(folder, f"attempt-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([folder], later) if not os.path.exists(each))


def options_of_logger(trainer: Any) -> RunOptions | None:
    """The options that the script has given to a logger of ours, if the trainer has one."""
    return next((each._options for each in trainer.loggers if isinstance(each, EventBusLogger)), None)  # noqa: SLF001
