"""Warns early if a run will have no best: its `monitor` is not being logged, or its direction is unknown."""

import difflib
from collections.abc import Callable, Sequence

from eventbus import events as ev
from eventbus._state.criterion import Criterion
from eventbus._state.direction import mode_of_monitor
from eventbus._state.names import SPLITS
from eventbus._state.rows import Block, Item
from eventbus._state.snapshot import RunState
from eventbus._support.warn import WarnOnce, warn

_STEPS_OF_PATIENCE = 100
_warn_once = WarnOnce()


class MissingMetric:
    def __init__(self, start: ev.RunStart) -> None:
        self._criterion, self._first_step = Criterion(start.monitor), start.step
        self._is_settled = start.monitor is None or start.task != "train" or start.rank > 0
        self._start, self._has_result = start, False

    def observe(self, items: Sequence[Item], state: Callable[[], RunState]) -> None:
        if self._is_settled:
            return
        for item in items:
            if type(item) is ev.EvalEnd and item.metrics:
                self._criterion.meet_result(item.split, item.metrics)
                self._has_result |= item.step > self._first_step
            elif type(item) is Block:
                self._criterion.meet_training({name for layout in item.distinct for name in layout.names})
            if self._criterion.is_found:
                self._is_settled, wanted = True, self._criterion.wanted
                if mode_of_monitor(self._start, state()._saved.figures.modes) is None:  # noqa: SLF001
                    _warn_once(wanted, f'there is no best until mode="min" or "max" says which {wanted} is better')
                return
            if not self._is_settled and type(item) is Block and self._has_had_its_chance(item):
                self._warn(list(state().latest))

    def _has_had_its_chance(self, block: Block) -> bool:
        """Whether the metric should have been logged by now.

        It should once training goes on after the first evaluation or, if its name has no split, after many steps.
        """
        wanted = str(self._criterion.wanted)
        is_of_a_split = "/" in wanted or wanted.startswith(SPLITS)
        has_waited = not is_of_a_split and block.step - self._first_step >= _STEPS_OF_PATIENCE
        return block.has_steps and (self._has_result or has_waited)

    def _warn(self, names: list[str]) -> None:
        wanted = str(self._criterion.wanted)
        near = difflib.get_close_matches(wanted, names[:2000], n=5, cutoff=0.5)
        if near or self._has_result:
            self._is_settled = True
            if wanted not in names:
                hint = f"The nearest names are {', '.join(near)}" if near else f"There are {', '.join(names[:8])}"
                warn(f"monitor={wanted!r} has not been logged so far, so there is no best. {hint}.")
