"""Finds the step of each value that a program gives to `wandb.log`."""

from collections.abc import Callable, Mapping
from typing import Any

from eventbus._heard.run import number_in, step_in

Values = dict[str, float]
Deliver = Callable[[Values, int | None], None]
_DEEPEST = 16
_COUNTERS = ("global_step", "train/global_step", "trainer/global_step", "iter", "iteration", "iter_num")


def numbers_in(data: Mapping[Any, Any], prefix: str = "") -> Values:
    found: Values = {}
    for key, value in data.items():
        if isinstance(value, Mapping):
            if prefix.count("/") < _DEEPEST:
                found |= numbers_in(value, f"{prefix}{key}/")
        elif (number := number_in(value)) is not None:
            found[f"{prefix}{key}"] = number
    return found


class Rows:
    def __init__(self, deliver: Callable[[Values, int | None, int | None], None], first_row: int) -> None:
        """`deliver` gets values, the step that the program gave them, and failing that the number of their row."""
        self._deliver, self._row = deliver, first_row
        self._axes: dict[str, str] = {}
        """For a name, or a prefix with a star, the metric that `define_metric` has made its axis."""
        self._known_axes: dict[str, str] = {}
        self._positions: dict[str, int | None] = {}
        self._uncommitted: Values = {}
        self._counters: tuple[str, ...] = _COUNTERS
        self._counted: int | None = None

    def define_axis(self, name: str, axis: str) -> None:
        self._axes[name] = self._axes[axis] = axis
        self._known_axes.clear()

    def go_on_after(self, step: int) -> None:
        self._row = max(self._row, step + 1)

    def log(self, values: Values, step: Any, commit: bool | None) -> None:
        given = step_in(step)
        if step is None and not self._axes:
            self._follow_counter(values)
        if given is not None and given != self._row:
            self.commit()
            self._row = given
        if self._axes:  # the axis may come in a later call of this row
            self._uncommitted |= values
        elif values:
            self._deliver(values, self._counted if given is None else given, self._row)
        is_whole = step is None if commit is None else commit
        if is_whole or (given is not None and commit is None and not self._axes.keys().isdisjoint(values)):
            self.commit()
        if is_whole:
            self._row += 1

    def _follow_counter(self, values: Values) -> None:
        """A loop that gives no step may log its own count of them. One that goes back counts something else."""
        name = next((each for each in self._counters if each in values), None)
        if name is None:
            return
        count = step_in(values[name]) if values[name].is_integer() else None
        if count is None or count < (self._counted or 0):
            self._row = max(self._row, (self._counted or 0) + 1)
            self._counters, self._counted = (), None
        else:
            self._counters, self._counted = (name,), count

    def commit(self) -> None:
        values, self._uncommitted = self._uncommitted, {}
        for axis in values.keys() & self._axes.values():
            self._positions[axis] = step_in(values[axis]) if values[axis].is_integer() else None
        by_step: dict[int | None, Values] = {}
        for name, value in values.items():
            if name not in self._known_axes:
                self._known_axes[name] = self._axis_of(name)
            by_step.setdefault(self._positions.get(self._known_axes[name]), {})[name] = value
        # Those with no axis come last, and so get the step that the others have brought the run to.
        for step in sorted(by_step, key=lambda step: (step is None, step)):
            self._deliver(by_step[step], step, None)

    def _axis_of(self, name: str) -> str:
        keys = [key.replace(".", "/") for key in self._axes]  # wandb writes a nested name with dots
        fitting = [at for at, key in enumerate(keys) if _fits(name.replace(".", "/"), key)]
        closest = max(fitting, key=lambda at: (not keys[at].endswith("*"), len(keys[at])), default=None)
        return "" if closest is None else list(self._axes.values())[closest]


def _fits(name: str, key: str) -> bool:
    return name.startswith(key[:-1]) if key.endswith("*") else name == key


class Echoes:
    """Keeps a value once if a program gives it both to a SummaryWriter and to wandb, at the step that it has."""

    def __init__(self, deliver: Deliver) -> None:
        self._deliver = deliver
        self._of_writer: dict[str, tuple[float, int | None]] = {}
        self._of_wandb: dict[str, tuple[float, int | None]] = {}
        self._only_of_wandb: set[str] = set()
        self._held: Values = {}
        """From wandb with no step. The writer may be about to give them with one."""
        self._held_at: int | None = None
        self._steps_since: set[int | None] = set()
        self._step: int | None = None

    def from_writer(self, name: str, value: float, step: int | None) -> None:
        self._only_of_wandb.discard(name)
        self._steps_since.add(step)
        if len(self._steps_since - {self._held_at}) > 1:
            self.release()
        self._step = step if self._step is None else max(self._step, step or 0)
        if name in self._held and _is_same(self._held[name], value):
            del self._held[name]
        elif self._is_echo(self._of_wandb, name, value, step):
            return
        else:
            self._of_writer[name] = value, step
        self._deliver({name: value}, step)

    def from_wandb(self, values: Values, step: int | None) -> None:
        self.release()
        news = {name: value for name, value in values.items() if not self._is_echo(self._of_writer, name, value, step)}
        if step is None:
            self._held = {name: news.pop(name) for name in tuple(news) if name not in self._only_of_wandb}
            self._held_at = self._step
        else:
            self._of_wandb |= {name: (value, step) for name, value in news.items()}
        if news:
            self._deliver(news, step)

    def release(self) -> None:
        held, self._held, self._steps_since = self._held, {}, set()
        if held:
            self._only_of_wandb |= held.keys() - self._of_writer.keys()
            self._deliver(held, self._held_at)

    @staticmethod
    def _is_echo(others: dict[str, tuple[float, int | None]], name: str, value: float, step: int | None) -> bool:
        if name not in others or not _is_same(others[name][0], value) or step not in (None, others[name][1]):
            return False
        del others[name]
        return True


def _is_same(one: float, other: float) -> bool:
    return repr(one) == repr(other)  # also for NaN
