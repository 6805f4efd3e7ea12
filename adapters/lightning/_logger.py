"""A logger, for Lightning's `logger=` and for Fabric."""

import sys
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from eventbus import Session
from eventbus import events as ev
from eventbus.adapters._arguments import default_sinks
from eventbus.adapters._framework import FrameworkCallback
from eventbus.adapters._splits import without_prefixes
from eventbus.adapters.lightning._packages import base_class, derive_from_all
from eventbus.adapters.lightning._trainer import PREFIXES, is_among_batches
from eventbus.adapters.loop import Run
from eventbus.extending import RunOptions, Sinks, script_name

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger
else:
    Logger = base_class("loggers.Logger")


class EventBusLogger(Logger):
    """Reports what is logged, as `Run.record` does. The keywords are those of `eventbus.attach`.

        Trainer(logger=EventBusLogger(sinks=["terminal", "jsonl"]))

    A trainer gives a logger only every `log_every_n_steps`th step. With Fabric, end the run with `finalize`.
    """

    def __init__(self, sinks: Sinks = None, **options: Any) -> None:
        derive_from_all(EventBusLogger, "loggers.Logger")
        super().__init__()
        self._options = RunOptions(
            sinks=default_sinks() if sinks is None and "bus" not in options else sinks, **options
        )
        self._session: Session | None = None
        self._config: dict[str, Any] = {}
        self._module: Any = type(None)
        self._first_step = 0
        self._lineage: list[Mapping[str, str]] = []

    @property
    def name(self) -> str:
        return self._options.name or script_name()

    @property
    def version(self) -> str | None:
        return None if self._options.id is None else str(self._options.id)

    @property
    def experiment(self) -> Run | None:
        """The run, for images and messages.

        It is None until something is logged, as a trainer reads this much earlier.
        """
        return None if self._session is None else Run(self._session)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        settings = dict(params if isinstance(params, Mapping) else vars(params))
        self._config.update(settings)
        if self._session is not None:
            self._session.update_config(settings)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """A trainer calls this as it starts, and it is a logger's only way to the trainer."""
        self._module, trainer = weakref.ref(model), getattr(model, "_trainer", None)
        checkpoint = getattr(getattr(trainer, "_checkpoint_connector", None), "_loaded_checkpoint", None) or {}
        self._first_step = checkpoint.get("global_step", getattr(trainer, "global_step", 0))

    def _trainer(self) -> Any:
        return getattr(self._module(), "_trainer", None)

    def _is_needless(self) -> bool:
        """Our callback sees more than a logger does, so where there is one, it alone reports."""
        return any(isinstance(each, FrameworkCallback) for each in getattr(self._trainer(), "callbacks", ()))

    def _started(self) -> Session:
        if self._session is None:
            trainer = self._trainer()
            is_fit = trainer is None or trainer.state.fn == "fit"
            step = self._first_step
            self._session = Session(
                self._options,
                task="train" if is_fit else "evaluate",
                start_step=step,
                model=self._module(),
                config=self._config,
                follows=self._lineage if step else [],
                can_stop=False,
            )
            self._lineage = [self._session.lineage] if is_fit else self._lineage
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

    def finalize(self, status: str) -> None:
        error = sys.exc_info()[1] if status != "success" else None
        if status != "success" and not self._is_needless():
            self._started()
        session, self._session = self._session, None
        if session is not None:
            session.finish(
                None if status == "success" or error else "failed" if status == "failed" else "stopped", error
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_session": None, "_module": type(None)}
