"""One attempt at a run, as an adapter drives it."""

import contextlib
import math
import os
import socket
import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from eventbus import events as ev
from eventbus._bus.bus import Bus, channels
from eventbus._bus.channel import Channel
from eventbus._bus.publisher import Owner
from eventbus._bus.registry import make_sinks
from eventbus._bus.uploads import url_of
from eventbus._capture.compiler import exempt_from_compiler
from eventbus._capture.deferred import reason_for
from eventbus._capture.histograms import build_histogram, capture_histogram
from eventbus._capture.layers import Layers
from eventbus._capture.model import count_gpus, describe_model
from eventbus._capture.pictures import LAYOUTS, build_image, capture_images
from eventbus._monitor.merging import PATIENCE_SECONDS, Merging
from eventbus._monitor.monitor import Monitor
from eventbus._monitor.options import rule_options
from eventbus._monitor.run_keys import next_run_key
from eventbus._monitor.sharing import Sharing
from eventbus._monitor.waits import Waits
from eventbus._monitor.work import Work
from eventbus._record.code import keep_code, wait_for_code
from eventbus._record.opening import Opened, Opening
from eventbus._run import exits
from eventbus._run.abort import abort
from eventbus._run.collectives import require_group
from eventbus._run.command import with_command_settings
from eventbus._run.ending import Ending
from eventbus._run.options import (
    RunOptions,
    given_id,
    layer_steps,
    mode_fields,
    record_folder,
    script_name,
    system_seconds,
    with_inherited,
)
from eventbus._run.origin import find_origin
from eventbus._run.output import keep_output
from eventbus._run.passes import Pass, PassTask
from eventbus._run.sender import Sender
from eventbus._run.splits import by_split
from eventbus._run.stop import Stop
from eventbus._run.timings import Timings
from eventbus._state.direction import beyond_names
from eventbus._support.config import plain_config
from eventbus._support.inherited import inherited
from eventbus._support.program import main_script
from eventbus._support.rank import find_ranks
from eventbus._support.secrets import keep_environment_secret
from eventbus._support.threads import on_own_thread
from eventbus._support.warn import Guard

_CHECKPOINT_SECONDS = 0.5

on_start: list[Callable[["Session", RunOptions], None]] = []
"""Are told of each session of this process."""


class Session:
    """What an adapter drives. It starts an attempt when it is made, and needs no framework.

        session = eventbus.Session(total_steps=100)
        session.advance({"loss": loss})
        session.finish()

    Metrics are mappings, and may hold tensors on any device. Unless it says so, no method waits for a device or a
    sink. Call them on the training thread; only `emit`, `update_config` and `request_stop` are safe on any other.

    `config` holds the framework's own settings, to which the user's are added. `defaults` has the dotted names of
    those that the user has left alone, which headers leave out. `follows` has the `lineage` of each session that this
    one goes on from, such as the one that saved its checkpoint. The last gives the run's id.
    Pass `can_stop=False` if nothing will read `should_stop`, so that whoever asks for a stop is told so.
    `gpus` is how many devices share this process's work, if `model` does not show it.
    `modes` says which way is better, for the metrics that the trainer judges by.
    """

    def __init__(
        self,
        options: RunOptions | None = None,
        *,
        task: Literal["train", "evaluate", "predict"] = "train",
        start_step: int = 0,
        total_steps: int | None = None,
        model: object = None,
        config: object = None,
        defaults: Iterable[str] = (),
        follows: Iterable[Mapping[str, str]] = (),
        can_stop: bool = True,
        gpus: int | None = None,
        modes: Mapping[str, Literal["min", "max"]] | None = None,
    ) -> None:
        keep_environment_secret()
        options = with_inherited(RunOptions() if options is None else options)
        # The sinks come first, to make their secrets known. None opens yet, so a bad argument leaves nothing behind.
        sinks = make_sinks(options.sinks) if options.bus is None else None
        place = {"task": task, "step": start_step, "total_steps": total_steps}
        follows = list(follows)
        direction = mode_fields(options, modes or {}, model)
        start = _start_of(options, follows, plain_config(config), defaults, model, **place, **direction)
        layers = Layers(model, layer_steps(options), start.rank) if options.layers and task == "train" else None
        # A trainer that `eventbus run` has attached keeps quiet inside the script's own run.
        self._is_shown = start.rank == 0 and not (options.is_automatic and exits.has_users_run())
        folder = None
        if self._is_shown:
            folder = record_folder(options, channels[options.bus].sinks if options.bus else sinks or ())
        self.bus = Bus(sinks, rank=0 if self._is_shown else 1) if options.bus is None else options.bus
        self._channel = channel = channels[self.bus]
        self._opened = Opened(self._completed(start.model_copy(update={"time": channel.clock()})))
        if folder is not None and channel.is_open:
            ids = [each["id"] for each in follows]
            self._opening = Opening(self.start, ids, channel.clock(), is_id_given=given_id(options) is not None)
            self._opened = self._opening.open(folder, url_of(folder))
            if self._opened.file is not None:
                self._keep_code(self._opened.file.path)
        start = self.start
        self._sender = Sender(channel, start, exits.signals.renew)
        self._stop = Stop(self._sender, start, is_possible=can_stop)
        self._waits = Waits(channel.clock, self._sender.devices)
        self._work = Work(channel.clock, self._waits, options.peak_tflops, gpus or count_gpus(model))
        self._ending = Ending(
            self._sender, channel, self._stop, owns_channel=options.bus is None, is_automatic=options.is_automatic
        )
        self._layers, self._modes = layers, dict(start.modes)
        self._timings = Timings(channel.clock, self._waits, self._opened)
        if layers is None and type(self).advance is Session.advance:
            # With nothing to do around it, a step skips our own method. That is a tenth of its cost.
            self.advance = self._sender.advance  # type: ignore[method-assign]
        self._output = keep_output(self._opened.file, lambda: channel.is_open, is_wanted=options.output)
        self._begin(options)
        for listener in on_start:
            listener(self, options)

    def _completed(self, start: ev.RunStart) -> ev.RunStart:
        """The first session of a job of `eventbus run` is the attempt that was listed as starting."""
        parent = inherited()
        if parent is None or not self._is_shown or not parent.take_attempt():
            return start
        id = parent.attempt if start.id == start.run else start.id
        return start.model_copy(update={"run": parent.attempt, "id": id, "time": min(start.time, parent.began)})

    def _keep_code(self, attempt_file: Path) -> None:
        keep_code(attempt_file, main_script(), with_packages=True)

    def _begin(self, options: RunOptions) -> None:
        start, channel = self.start, self._channel
        exempt_from_compiler()
        if self._is_shown:
            channel.open_sinks()
        if start.awaits_step:
            self._sender.before_first_step = self._settle_start
        if self._layers is not None:
            self._layers.start(
                lambda: self._sender.step + 1 if self.is_open else None, self._sender.attach_to_next_step
            )
        if channel.is_open:
            rules, end_process = rule_options(options.alerts), partial(abort, self._ending.end_by_error)
            run_key = next_run_key(start, is_automatic=options.is_automatic)
            monitor = Monitor(
                start,
                run_key,
                channel.close_seconds,
                rules,
                channel.clock,
                self._stop.request,
                self._waits,
                end_process,
            )
            if options.system:
                self._sender.devices.watch_memory()
                # Not a method of ours: the channel would then keep its own bus alive.
                paths = partial(_output_paths, channel, self._opened) if self._is_shown else set
                monitor.sample_system(system_seconds(options), self._work, paths)
            exits.signals.install()
            self._stop.listen(run_key)
            channel.begin(self._opened, Owner(self._is_shown, monitor, self._stop.ask, self._timings.data_wait_seconds))
            if start.world_size > 1:
                self._join_ranks(run_key)
            self._ending.watch()

    def _join_ranks(self, run_key: str) -> None:
        start, channel = self.start, self._channel
        if start.rank:
            channel.add_gate(start.run, Sharing(start, run_key, self._work.own_totals))
        else:
            merging = Merging(start, run_key, channel.close_seconds, self._work)
            channel.add_gate(start.run, merging)
            self._ending.awaits_a_pass = merging.awaits_a_pass

    def _settle_start(self, first_step: int) -> None:
        with Guard("finding the run that this continues"):
            self._opened = self._opening.revise(self._opened, first_step)
            self._channel.revise(self._opened)
            self._timings.place(self._opened)

    @property
    def start(self) -> ev.RunStart:
        """The event that opened it, with its `id`, `name`, `task`, `rank` and `world_size`."""
        return self._opened.start

    @property
    def lineage(self) -> dict[str, str]:
        """Plain data to keep in a checkpoint, and to pass in `follows` when that is resumed or evaluated."""
        return {"id": str(self.start.id), "attempt": self.start.run}

    @property
    def step(self) -> int:
        return self._sender.step

    @property
    def epoch(self) -> int | None:
        return self._sender.epoch

    @property
    def totals(self) -> ev.Totals:
        return self._sender.totals

    @property
    def is_open(self) -> bool:
        return self._sender.is_open

    def advance(self, metrics: Mapping[str, Any]) -> None:
        """Count one update. Its metrics are these, and what has been added since the last."""
        if self._layers is not None:
            self._layers.before_report(self._sender.step + 1)
        self._sender.advance(metrics)

    def add(self, metrics: Mapping[str, Any], weight: Any = 1.0, *, summed: bool = False) -> None:
        """Average a micro-batch's metrics into the next step. With `summed`, they are shares that add up."""
        self._sender.add(metrics, weight, summed=summed)

    def log(self, metrics: Mapping[str, Any], weights: Mapping[str, Any] | None = None) -> None:
        """Record metrics without advancing the step.

        `weights` says how a metric joins the other ranks': by this weight in their mean, or by "sum", "min" or "max".
        """
        self._sender.log(self._sender.with_weights(metrics, weights))

    def record(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Record metrics at a step, by default the next. See `Run.record`."""
        sender = self._sender
        step = sender.step + 1 if step is None else step
        if not 0 <= step < 2**62:
            raise ValueError(f"step must be from 0 up, not {step}")
        training, results = by_split(metrics)
        if step > sender.step and not self._only_adds(step, training, results):
            sender.step = step - 1
            self.advance(training)
        else:
            sender.log(training, step)
        for split, values in results.items():
            self._report_result(split, values, step)

    def _only_adds(self, step: int, training: Mapping[str, Any], results: Mapping[str, Mapping[str, Any]]) -> bool:
        named = [f"{split}/{name}" for split, values in results.items() for name in values]
        return self._opened.steps_made.only_adds(step, training, named)

    def _report_result(self, split: str, metrics: Mapping[str, Any], step: int) -> None:
        self.emit(ev.EvalEnd, split=split, metrics=metrics, step=step)

    def emit(self, kind: type[ev.Event], /, **fields: Any) -> None:
        """Report an event, such as a `Message`, at the current position. It is built and checked later."""
        if "metrics" in fields:
            fields["metrics"] = self._sender.read(fields["metrics"])
        self._sender.emit(kind, **fields)

    def update_config(self, config: object) -> None:
        """Add settings, or replace some."""
        self._sender.emit(ev.ConfigUpdate, config=plain_config(config))

    def note_modes(self, modes: Mapping[str, Literal["min", "max"]]) -> None:
        """Say which way metrics are better, as their objects do. Call it before their first values."""
        if news := dict(beyond_names(modes).items() - self._modes.items()):
            self._modes |= news
            self._sender.emit(ev.MetricModes, modes=news)

    def revise_totals(self, *, is_guess: bool | None = None, **totals: int | None) -> None:
        """Change fields of `totals`. With `is_guess`, reaching that many steps does not prove the run complete."""
        self._sender.revise_totals(totals)
        if is_guess is not None:
            self._ending.total_is_guessed = is_guess

    def start_epoch(self, number: int) -> None:
        """Begin the epoch of this number, counted from 1. That ends the one before."""
        self._sender.start_epoch(number)

    def end_epoch(self, *, unless_failing: bool = False) -> None:
        """With `unless_failing`, the end is reported only if the run goes on: a crash ends no epoch."""
        if unless_failing:
            self._sender.leave_epoch()
        else:
            self._sender.end_epoch()

    def begin_wait(self) -> None:
        """The trainer is about to fetch a batch."""
        self._waits.begin()

    def end_wait(self, *, counts: bool = True) -> None:
        """The trainer has its batch. Pass `counts=False` if it did something else instead, such as evaluating."""
        self._waits.end(counts=counts)
        if self._sender.step < self._timings.waits_count_from:
            self._timings.leave_out_waits()

    def count(self, *, samples: Any = None, tokens: Any = None, flops: Any = None, is_estimate: bool = False) -> None:
        """Add to the work that this rank has done. An adapter's estimate gives way if the user counts the same."""
        counts = {"samples": samples, "tokens": tokens, "flops": flops}
        given = {name: count for name, count in counts.items() if count is not None}
        self._work.count(self._sender.read(given), is_estimate=is_estimate)

    def begin_pass(self, task: PassTask, split: str, total: int | None = None, *, reduce: bool = False) -> Pass:
        """Begin to evaluate or predict. With `reduce`, its end is a collective that averages over all ranks."""
        if reduces := reduce and self.start.world_size > 1:
            require_group()
        self._waits.end(counts=False)
        return Pass(self._sender, task, split, total, reduces)

    def image(
        self,
        name: str,
        images: Any,
        *,
        layout: str | None = None,
        value_range: tuple[float, float] | None = None,
        grid: bool = False,
    ) -> None:
        """Record an image or a batch of them. See `Run.image`."""
        if layout is not None and layout not in LAYOUTS:
            raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
        if value_range is not None and not -math.inf < value_range[0] < value_range[1] < math.inf:
            raise ValueError(f"value_range must be (low, high) with low below high, not {value_range!r}")
        try:
            for fields in capture_images(name, images, layout, self._sender.devices, as_grid=grid):
                self._sender.emit(build_image, **fields, value_range=value_range)
        except Exception as error:
            self._sender.warn(("image", name), f"images of {name!r} are skipped, because {reason_for(error)}")

    def matrix(self, name: str, values: Any, cluster: bool = True) -> None:
        """Record a matrix. See `Run.matrix`."""
        self._sender.hold_matrix(name, values, cluster)
        self._sender.emit_matrices()

    def histogram(self, name: str, values: Any) -> None:
        """Record how the values of a tensor are spread. See `Run.histogram`."""
        try:
            self._sender.emit(build_histogram, name=name, summary=capture_histogram(values, self._sender.devices))
        except Exception as error:
            self._sender.warn(("histogram", name), f"histogram {name!r} is skipped, because {reason_for(error)}")

    def begin_checkpoint(self) -> None:
        """The trainer is about to save. `checkpoint_saved` then knows how long that took."""
        self._timings.begin_checkpoint(self.step)

    def checkpoint_saved(self, path: str | os.PathLike[str]) -> None:
        """Report a checkpoint, and wait up to half a second for the files to hold all that came before it.

        Before that, it waits a few seconds at most for values that other ranks are about to deliver.
        """
        self._waits.end(counts=False)
        self._sender.devices.ripen()
        self._sender.emit(ev.Checkpoint, path=self._findable(path), **self._timings.end_checkpoint(self.step))
        if self._is_shown and not on_own_thread():
            self._channel.flush_files(_CHECKPOINT_SECONDS, PATIENCE_SECONDS)

    def _findable(self, path: str | os.PathLike[str]) -> str:
        """Readers look for a relative path in the folder that the attempt began in."""
        text, origin = os.fspath(path), self.start.origin
        with contextlib.suppress(OSError):
            if "://" not in text and origin is not None and origin.folder != os.getcwd():
                return os.path.abspath(text)
        return text

    def request_stop(self) -> None:
        self._stop.request()

    @property
    def should_stop(self) -> bool:
        """Ask after each step. Once this has been True, the run ends as stopped."""
        return self._stop.heed()

    def note_early_stop(self) -> None:
        """The trainer has decided to end before its last step."""
        self._ending.stopped_early = True

    def finish(self, status: ev.Status | None = None, error: BaseException | None = None) -> None:
        """End the attempt, and wait for the device and the sinks. By default the status follows from `error`."""
        if status is not None and status not in get_args(ev.Status):
            raise ValueError(f"status must be one of {', '.join(get_args(ev.Status))}, not {status!r}")
        if self._layers is not None:
            self._layers.stop()
        self._waits.settle()
        try:
            self._ending.finish(status, error)
        finally:
            if self._output is not None:
                self._output.close()
        wait_for_code()


def _output_paths(channel: Channel, opened: Opened) -> set[Path]:
    paths = channel.output_paths(opened.start)
    if opened.root is not None:
        paths.add(opened.root)
    return paths


def _start_of(
    options: RunOptions,
    follows: list[Mapping[str, str]],
    config: dict[str, Any],
    defaults: Iterable[str],
    model: object,
    **fields: Any,
) -> ev.RunStart:
    attempt, ranks, given = uuid.uuid4().hex[:12], find_ranks(options.rank), given_id(options)
    own_config = plain_config(options.config)
    return ev.RunStart(
        run=attempt,
        id=given or (follows[-1]["id"] if follows else attempt),
        continues=tuple(each["attempt"] for each in follows),
        name=script_name() if options.name is None else str(options.name),
        group=None if options.group is None else str(options.group),
        tags=tuple(options.tags),
        show=tuple(options.show),
        config=with_command_settings({**own_config, **config, **own_config}),  # the user's come first, and win
        defaults=tuple(name for name in defaults if name.partition(".")[0] not in own_config),
        model=None if model is None else describe_model(model),
        monitor=options.monitor,
        host=socket.gethostname(),
        pid=os.getpid(),
        rank=ranks.rank,
        world_size=ranks.world_size,
        origin=find_origin(with_git=ranks.rank == 0),
        **fields,
    )
