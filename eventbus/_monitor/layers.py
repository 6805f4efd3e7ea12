"""Names the layers that stand out at a step, for an alert about that step."""

import math
from collections.abc import Sequence

from eventbus._state.names import GRADIENT_NORMS, WEIGHT_NORMS, has_layers
from eventbus._state.rows import Block, Item
from eventbus._view import format as fmt

_MOST_NAMED = 5
_STEPS_KEPT = 16
_NOTABLE_GROWTH = 2.0


class LayerNotes:
    def __init__(self) -> None:
        self._recent: list[Block] = []

    def observe(self, items: Sequence[Item]) -> None:
        blocks = (
            item for item in items if type(item) is Block and any(has_layers(each.names) for each in item.distinct)
        )
        found = [block.only(has_layers(layout.names) for layout in block.layouts) for block in blocks]
        if found:
            self._recent = [*(each.part(-_STEPS_KEPT) for each in self._recent[-_STEPS_KEPT:]), *filter(None, found)]

    def about(self, step: int) -> str:
        """A sentence to append to an alert, or "" if the layers were not measured at this step."""
        rows = [row for block in self._recent for row in zip(block.layouts, block.data, block.places()[1], strict=True)]
        at = next((index for index, row in enumerate(rows) if row[2] == step), None)
        if at is None:
            return ""
        now, before = (
            dict(zip(each[0].names, each[0].unpack(each[1])[2:], strict=True))
            for each in (rows[at], rows[max(0, at - 1)])
        )
        for prefix, what in ((WEIGHT_NORMS, "weights"), (GRADIENT_NORMS, "gradients")):
            if broken := [
                name.removeprefix(prefix) for name in now if name.startswith(prefix) and not math.isfinite(now[name])
            ]:
                more = f" and {len(broken) - _MOST_NAMED:,} more" if len(broken) > _MOST_NAMED else ""
                return f". The {what} are not finite in {', '.join(broken[:_MOST_NAMED])}{more}"
        return _largest({name: value for name, value in now.items() if name.startswith(GRADIENT_NORMS)}, before)


def _largest(norms: dict[str, float], before: dict[str, float]) -> str:
    growth = {name: value / before[name] for name, value in norms.items() if 0 < before.get(name, 0.0) < math.inf}
    grown = sorted((name for name in growth if growth[name] >= _NOTABLE_GROWTH), key=lambda name: -growth[name])
    if grown:
        # A layer that grew much less than the top one is only a side effect, so it is not named.
        named = [name for name in grown[:_MOST_NAMED] if growth[name] >= growth[grown[0]] / 10]
        parts = (f"{name.removeprefix(GRADIENT_NORMS)} ({fmt.number(growth[name])}x)" for name in named)
        return f". The gradients grew most in {', '.join(parts)}"
    named = sorted(norms, key=lambda name: -norms[name])[:3]
    parts = (f"{name.removeprefix(GRADIENT_NORMS)} ({fmt.number(norms[name])})" for name in named)
    return f". The gradients are largest in {', '.join(parts)}" if named else ""
