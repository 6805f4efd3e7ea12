"""Steps and logs as rows of numbers.

A row is one `bytes` object, and everything that rows have in common is in a `Layout` that they share. That is
cheap to make, small to keep, and invisible to the garbage collector.
"""

import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, lru_cache
from itertools import compress
from typing import Any, TypeAlias

from eventbus._support.fields import EVENT_BYTES
from eventbus._support.text import encodable
from eventbus.events import Event, Log, RunStart, Step, Totals

Column: TypeAlias = tuple[list[int], list[float]]
"""The steps at which a metric was logged, and its values."""

WEIGHT_OF = "\0"
"""From the training thread to the gate, a metric's weight travels beside it, under its name with this in front."""
NAME_BYTES = 100
"""The memory that each name of a new layout takes, including the data that is derived from the name."""
_BYTES_AROUND_A_ROW = 400
"""What a row takes besides its cells on its way to a block, where a short one is still a tuple of floats."""


class Layout:
    """The fields that a group of rows share. Each row itself holds the time, the step, and a value for each name."""

    __slots__ = ("epoch", "kind", "names", "pack", "rank", "ranks", "row_bytes", "run", "totals", "unpack")

    def __init__(
        self,
        kind: type[Step | Log],
        run: str,
        epoch: int | None,
        rank: int,
        names: tuple[str, ...],
        totals: Totals | None,
        ranks: tuple[tuple[str, int], ...] = (),
    ) -> None:
        self.ranks = ranks
        self.kind, self.run, self.epoch, self.rank, self.totals = kind, run, epoch, rank, totals
        self.names = names if "".join(names).isascii() else tuple(map(encodable, names))
        packing = struct.Struct(f"=dq{len(names)}d")
        self.pack, self.unpack = packing.pack, packing.unpack
        self.row_bytes = packing.size + _BYTES_AROUND_A_ROW


# A loop alternates between a few sets of names. Rows are grouped by the identity of their layout, so equal layouts are
# cached to be the same object.
shared_layout = lru_cache(maxsize=32)(Layout)


class Table:
    """The rows that have the same names.

    `data` holds the rows one after another. Each has the time as a float64, the step as an int64, and a float64
    for each of `names`, in the machine's byte order. `positions` says where each is among all the rows.
    """

    def __init__(self, layout: Layout, data: bytes, positions: Sequence[int]) -> None:
        self.names, self.data, self.positions = layout.names, data, positions
        self._width = len(layout.names) + 2

    @cached_property
    def steps(self) -> list[int]:
        return _every(self._width, 1, "q", self.data)

    def column(self, index: int) -> list[float]:
        """The values of `names[index]`."""
        return _every(self._width, index + 2, "d", self.data)


class Rows(ABC):
    """Consecutive `Step` and `Log` events of one attempt, as a sink with `takes_rows` gets them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def events(self) -> list[Step | Log]:
        """The rows as events, which cost far more to make than tables."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """The rows as numbers: one table for each set of names."""


class Block(Rows):
    """Rows, with the views of them that the core needs. A block's time, step and epoch are those of its last row."""

    __traits__ = Step.__traits__
    own: "Block | None" = None
    """If the rows are merged from several ranks, those of this rank alone, row for row."""

    def __init__(self, layouts: list[Layout], data: list[bytes], originals: list[Step | Log] | None = None) -> None:
        self.layouts, self.data, self._originals = layouts, data, originals
        self.run, self.epoch, self.rank = layouts[-1].run, layouts[-1].epoch, layouts[-1].rank
        self.time, self.step = time_and_step(data[-1])
        self.distinct = list(dict.fromkeys(layouts))
        self._packed: bytes | None = None

    def __len__(self) -> int:
        return len(self.data)

    def events(self) -> list[Step | Log]:
        return list(map(event_of, self.layouts, self.data)) if self._originals is None else list(self._originals)

    def packed(self) -> bytes:
        """The rows one after another. It is kept, so that each thread that reads the block need not visit each row."""
        packed = self._packed or b"".join(self.data)
        if len(packed) < len(self) * EVENT_BYTES // 2:  # long rows would take more than a queue counts for them
            self._packed = packed
        return packed

    def __queued_bytes__(self) -> int:
        return self._size

    @cached_property
    def _size(self) -> int:
        """A sink that takes no rows gets an event for each, so its queue counts a row as at least that large."""
        packed = sum(map(len, self.data)) + sum(NAME_BYTES * len(layout.names) for layout in self.distinct[1:])
        return len(self) * EVENT_BYTES + packed * (1 if self._originals is None else 9)

    def part(self, start: int, end: int | None = None) -> "Block":
        originals = None if self._originals is None else self._originals[start:end]
        part = Block(self.layouts[start:end], self.data[start:end], originals)
        if self.own is not None:
            part.own = self.own.part(start, end)
        return part

    def only(self, wanted: Iterable[object]) -> "Block | None":
        """The rows for which `wanted` has a true value, if there are any."""
        chosen = list(wanted)
        originals = None if self._originals is None else list(compress(self._originals, chosen))
        layouts = list(compress(self.layouts, chosen))
        return Block(layouts, list(compress(self.data, chosen)), originals) if layouts else None

    def tables(self) -> list[Table]:
        if len(self.distinct) == 1:
            return [Table(self.layouts[0], self.packed(), range(len(self)))]
        positions: dict[tuple[str, ...], list[int]] = {}
        lists = {layout: positions.setdefault(layout.names, []) for layout in self.distinct}
        for position, layout in enumerate(self.layouts):
            lists[layout].append(position)
        return [
            Table(self.layouts[each[0]], b"".join([self.data[at] for at in each]), each) for each in positions.values()
        ]

    def places(self) -> tuple[list[float], list[int]]:
        """The time and the step of each row."""
        if len(self.distinct) == 1:
            width, data = len(self.data[0]) // 8, self.packed()
        else:
            width, data = 2, b"".join([row[:16] for row in self.data])
        return _every(width, 0, "d", data), _every(width, 1, "q", data)

    @cached_property
    def updates(self) -> tuple[list[float], list[int]]:
        """The time and the step of each `Step` row, leaving out the `Log` rows."""
        times, steps = self.places()
        if all(layout.kind is Step for layout in self.distinct):
            return times, steps
        is_step = [layout.kind is Step for layout in self.layouts]
        return list(compress(times, is_step)), list(compress(steps, is_step))

    def may_hold_nonfinite(self) -> bool:
        """Whether a value may be NaN or infinite. False is certain, and True is not.

        For speed, this looks only at the byte that holds the sign and most of the exponent.
        """
        top_bytes = self.packed()[7 if sys.byteorder == "little" else 0 :: 8]
        return 0x7F in top_bytes or 0xFF in top_bytes

    def newest_step_layout(self) -> Layout | None:
        return next((layout for layout in reversed(self.layouts) if layout.kind is Step), None)

    @property
    def has_steps(self) -> bool:
        return any(layout.kind is Step for layout in self.distinct)

    def newest_totals(self) -> Totals | None:
        if all(layout.totals is None for layout in self.distinct):
            return None
        return next(layout.totals for layout in reversed(self.layouts) if layout.totals is not None)

    def newest_values(self) -> dict[str, float]:
        """The last value of each name, in the order in which the names first came."""
        if len(self.distinct) == 1:
            return dict(zip(self.layouts[0].names, self.layouts[0].unpack(self.data[-1])[2:], strict=True))
        newest = dict(zip(self.layouts, self.data, strict=True))
        values: dict[str, float] = {}
        for layout in self.distinct:
            values.update(dict.fromkeys(layout.names, 0.0))
        for layout in reversed(dict.fromkeys(reversed(self.layouts))):
            values.update(zip(layout.names, layout.unpack(newest[layout])[2:], strict=True))
        return values

    def columns(self, wanted: Callable[[tuple[str, ...]], Iterable[int]]) -> dict[str, Column]:
        """Some metrics, each in the order of the rows. `wanted` picks them, by index, from a table's names."""
        found: dict[str, list[tuple[Table, int]]] = {}
        for table in self.tables():
            for index in wanted(table.names):
                found.setdefault(table.names[index], []).append((table, index))
        return {name: _joined(parts) for name, parts in found.items()}


def _every(nth: int, first: int, code: Any, data: bytes) -> list[Any]:
    return memoryview(data).cast(code)[first::nth].tolist()


def _joined(parts: list[tuple[Table, int]]) -> Column:
    if len(parts) == 1:
        return parts[0][0].steps, parts[0][0].column(parts[0][1])
    points = sorted(
        point for table, at in parts for point in zip(table.positions, table.steps, table.column(at), strict=True)
    )
    return [point[1] for point in points], [point[2] for point in points]


Item: TypeAlias = Event | Block
"""What travels from the dispatcher to the workers."""

time_and_step = struct.Struct("=dq").unpack_from


def block_of(events: list[Step | Log]) -> Block:
    layouts, data, last_key = [], [], None
    for event in events:
        fields = event.__dict__
        metrics = fields["metrics"]
        key: tuple[Any, ...]
        key = (type(event), fields["run"], fields["epoch"], fields["rank"], tuple(metrics), fields.get("totals"))
        if fields["ranks"]:
            key += (tuple(fields["ranks"].items()),)
        if key != last_key:
            layout, last_key = shared_layout(*key), key
        layouts.append(layout)
        data.append(layout.pack(fields["time"], fields["step"], *metrics.values()))
    return Block(layouts, data, events)


def event_of(layout: Layout, row: bytes) -> Step | Log:
    time, step, *values = layout.unpack(row)
    fields = {"run": layout.run, "time": time, "step": step, "epoch": layout.epoch, "rank": layout.rank}
    fields["metrics"] = dict(zip(layout.names, values, strict=True))
    if layout.totals is not None:
        fields["totals"] = layout.totals
    if layout.ranks:
        fields["ranks"] = dict(layout.ranks)
    return _validator(layout.kind)(fields)


def unpacked(items: Iterable[Item]) -> list[Event]:
    events: list[Event] = []
    for item in items:
        if isinstance(item, Block):
            events += item.events()
        else:
            events.append(item)
    return events


def count_events(items: Iterable[Item]) -> int:
    return sum(len(item) if type(item) is Block else 1 for item in items)


def count_reports(item: Item) -> int:
    """How many events it is, not counting a start or a remark."""
    if type(item) is Block:
        return len(item)
    return 0 if type(item) is RunStart or item.__traits__.is_remark else 1


def first_of(item: Item) -> Item:
    """An event itself, or a block's first row."""
    return item.part(0, 1) if type(item) is Block else item


def place_of(item: Item) -> dict[str, Any]:
    """The fields that give a new event the same run, time, step, epoch and rank as `item`."""
    return {"run": item.run, "time": item.time, "step": item.step, "epoch": item.epoch, "rank": item.rank}


@cache
def _validator(kind: type[Step | Log]) -> Callable[[dict[str, Any]], Step | Log]:
    """pydantic's validator for this kind of event. Calling it directly is faster than going through `__init__`."""
    kind.model_rebuild()
    return kind.__pydantic_validator__.validate_python
