"""What a sink is."""

import dataclasses
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, SupportsIndex

from pydantic import SecretStr

from eventbus._bus.context import SinkContext
from eventbus._state.snapshot import RunState
from eventbus.events import Event, RunStart


class Sink(ABC):
    """A destination for events. Each has its own thread, so it may block or raise. Only `write` is required.

    class Printer(eventbus.Sink):
        min_interval = 5.0

        def write(self, events, state):
            print(state.step, dict(state.latest))
    """

    event_types: tuple[type[Event], ...] = (Event,)
    """The kinds of event that `write` gets. The state reflects every event, whatever is listed here."""

    min_interval: float = 0.0
    """The least number of seconds between writes. A flush, a run's end or a full batch is written sooner."""

    overflow: Literal["drop", "wait"] = "drop"
    """What to do on a full queue: "drop" per-step events, or make training "wait" while this sink makes progress."""

    is_durable: bool = False
    """Set it if the sink keeps the record. Results, alerts and checkpoints are then written without delay.

    After an OSError that may be temporary, such as a full disk, `write` is called again with the same list.
    """

    wants_history: bool | None = None
    """Whether `eventbus watch` sends it what a file holds already. By default it does if `overflow` is "wait"."""

    takes_rows: bool = False
    """Set it to get `eventbus.extending.Rows` in place of `Step` and `Log` events, which is much faster."""

    snapshot_seconds: float | None = None
    """Set it to get a `write` with the state as it was at each result, and at each multiple of this many seconds.

    Time that passes between those then causes none.
    """

    replaces_progress_bar: bool = False
    """Set it if the sink shows progress on the user's screen. A framework's own bar then steps aside."""

    fields_are_options: bool = False
    """Set it on a dataclass that has nothing but its options until `open`.

    Each bus then gets a copy, two equal ones count as one, and `SecretStr` fields are left out of pickles.
    """

    is_remote: bool = False
    """Set it, with `fields_are_options`, to run in the companion process. There `write` may block and loses nothing."""

    bus_context: SinkContext = SinkContext()
    """What the sink may ask of its bus, which sets it before `open`. Pass it on to any sink that yours wraps."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A parent's choice says nothing of a subclass's own `write` or `__init__`.
        if "write" in vars(cls) and "takes_rows" not in vars(cls):
            cls.takes_rows = False
        if "__init__" in vars(cls) and "fields_are_options" not in vars(cls):
            cls.fields_are_options = False

    def check_environment(self) -> None:  # noqa: B027
        """Raise a ValueError that says what is lacking, if the sink cannot work here. The commands call this."""

    def output_paths(self, start: RunStart) -> Iterable[Path]:
        """The files or folders that this run goes to. Their disks are watched."""
        return ()

    def open(self) -> None:  # noqa: B027
        """Get ready. This is called on the thread that makes the bus, and again if another bus takes the sink."""

    def prepare_run(self, run: str) -> Any:  # noqa: B027
        """Called on the thread that starts an attempt, before any of its events. It must be quick.

        A remote sink gets this call in the job, and finds the JSON data that it returns in `bus_context.prepared`.
        """

    @abstractmethod
    def write(self, events: Sequence[Event], state: RunState) -> None:
        """Take one attempt's next events, in order, and its state after them.

        `events` is empty when only the state moved. After an exception the sink is still called.
        """

    def close(self) -> None:  # noqa: B027
        """Finish, on the thread that called `write`. The bus waits only until its deadline."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if not (self.fields_are_options and dataclasses.is_dataclass(self)):
            return super().__reduce_ex__(protocol)
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        guarded = {name: _Secret(value) if isinstance(value, SecretStr) else value for name, value in options.items()}
        return _from_options, (type(self), guarded)


class _Secret:
    """Wraps a secret so that it survives copying and reaches a spawned child process, but is left out of other pickles.

    That keeps it out of checkpoints.
    """

    def __init__(self, value: SecretStr | None = None) -> None:
        self.value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Secret":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        context = sys.modules.get("multiprocessing.context")
        return _Secret, (self.value if context is not None and context.get_spawning_popen() is not None else None,)


def _from_options(kind: type[Sink], options: dict[str, Any]) -> Sink:
    return kind(**{name: value.value if isinstance(value, _Secret) else value for name, value in options.items()})
