"""An attempt's events as columns in a file, so that one metric or a few steps can be read without the rest.

Rows with the same names make a table. Its columns lie one after another, with eight bytes a cell: the place in the
attempt's order, the epoch, the time, the step, and a value for each name. It is not Parquet, so that the commands and
the page need no more than a plain install.
"""

import shutil
import struct
import tempfile
import weakref
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from eventbus import events as ev
from eventbus._record.summaries import adapter_for
from eventbus._record.writing import encode
from eventbus._state.rows import Block, Item, Layout
from eventbus._view.series import series_of

ORDER, EPOCH, TIME, STEP, FIRST_VALUE = range(5)
NO_EPOCH = -1
METRICS = ("steps", "results")
"""The kinds of table whose names are metrics', as views write them."""
_BATCH_BYTES = 2**22
_BYTES_IN_MEMORY = 2**18
_WHOLE_EVENTS = (
    *(ev.Alert, ev.Message, ev.Sample, ev.Image, ev.Matrix, ev.Histogram),
    *(ev.EvalEnd, ev.PredictEnd, ev.RunEnd),
)


class Shape(NamedTuple):
    """What the rows of a table share.

    `kind` is one of `METRICS`, "system", "ranks", "epochs", or the kind of an event that is kept whole. Such an event's
    row says where it lies in the file.
    """

    kind: str
    names: tuple[str, ...]
    label: str = ""
    """The figure of "ranks", a picture's name, or a message's level."""
    ranks: tuple[tuple[str, int], ...] = ()
    is_late: bool = False
    """Whether its rows add to steps that the attempt had passed."""


class Table(NamedTuple):
    shape: int
    batch: int
    """Only the tables of one batch have rows between each other's."""
    offset: int
    rows: int
    first_step: int
    last_step: int


@dataclass
class Index:
    shapes: list[Shape] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    size: int = 0
    rows: int = 0
    reached: int = 0


@dataclass
class _Gathered:
    orders: "array[int]" = field(default_factory=lambda: array("q"))
    epochs: "array[int]" = field(default_factory=lambda: array("q"))
    rows: bytearray = field(default_factory=bytearray)


class Columns:
    """Call `settle` between adding and reading."""

    def __init__(self, stored: IO[bytes] | None = None, index: Index | None = None) -> None:
        self.index = index or Index()
        self._take_file(stored or _scratch_file())
        self._is_read_only = stored is not None
        self._numbers = {shape: number for number, shape in enumerate(self.index.shapes)}
        self._gathered: dict[int, _Gathered] = {}
        self._gathered_bytes = 0
        self._kept = len(self.index.tables), self.index.size
        """The tables and bytes that are final. The last batch is written again as it grows."""

    def _take_file(self, file: IO[bytes]) -> None:
        self.file = file
        weakref.finalize(self, file.close)

    def add(self, items: Sequence[Item]) -> None:
        if self._is_read_only:
            stored, self._is_read_only = self.file, False
            self._take_file(_scratch_file())
            stored.seek(0)
            shutil.copyfileobj(stored, self.file)
            stored.close()
        self._drop_last_batch()
        for item in items:
            if type(item) is Block:
                self._add_block(item)
            else:
                self._add_event(item)
        if self._gathered_bytes >= _BATCH_BYTES:
            self.settle(is_final=True)

    def _add_block(self, block: Block) -> None:
        steps, index = block.places()[1], self.index
        if len(block.distinct) == 1 and steps[0] >= index.reached and steps == sorted(steps):
            self._add_rows(block.layouts[0], block.data, steps[-1])
            return
        for layout, row, step in zip(block.layouts, block.data, steps, strict=True):
            self._add_rows(layout, [row], step)

    def _add_rows(self, layout: Layout, rows: list[bytes], last_step: int) -> None:
        if layout.names or layout.kind is ev.Step:
            shape = Shape("steps", layout.names, "", layout.ranks, self._is_late(last_step))
            self._gather(shape, layout.epoch, rows)

    def _is_late(self, step: int) -> bool:
        self.index.reached = max(self.index.reached, step)
        return step < self.index.reached

    def _add_event(self, event: Any) -> None:
        if isinstance(event, ev.EvalEnd | ev.PredictEnd) and event.metrics:
            prefix = f"{series_of(event.split)}/"
            ranks = tuple((prefix + name, count) for name, count in (event.ranks or {}).items())
            names = tuple(prefix + name for name in event.metrics)
            self._add_row(Shape("results", names, "", ranks, self._is_late(event.step)), event, event.metrics.values())
        elif isinstance(event, ev.SystemStats):
            self._add_row(Shape("system", tuple(event.metrics)), event, event.metrics.values())
            for figure, values in event.by_rank.items():
                self._add_row(Shape("ranks", ("",) * len(values), figure), event, values)
        elif isinstance(event, ev.EpochEnd) and event.epoch is not None:
            self._add_row(Shape("epochs", ("at", "complete")), event, (event.step, event.epoch))
        elif isinstance(event, ev.EpochStart) and event.epoch is not None:
            began = event.totals.steps_before_epoch if event.totals else None  # a resume can begin in the middle
            values = event.step if began is None else began, event.epoch - 1
            self._add_row(Shape("epochs", ("at", "complete")), event, values)
        if isinstance(event, _WHOLE_EVENTS):
            label = getattr(event, "name", None) or getattr(event, "level", "")
            begin = self._write(encode([event]))
            self._kept = self._kept[0], self.index.size
            self._add_row(Shape(event.kind, ("begin", "end"), label), event, (begin, self.index.size))

    def _add_row(self, shape: Shape, event: ev.Event, values: Any) -> None:
        self._gather(shape, event.epoch, [struct.pack(f"=dq{len(shape.names)}d", event.time, event.step, *values)])

    def _gather(self, shape: Shape, epoch: int | None, rows: list[bytes]) -> None:
        index = self.index
        if (number := self._numbers.get(shape)) is None:
            number = self._numbers[shape] = len(index.shapes)
            index.shapes.append(shape)
        gathered = self._gathered.get(number) or self._gathered.setdefault(number, _Gathered())
        gathered.orders.extend(range(index.rows, index.rows + len(rows)))
        gathered.epochs.extend([NO_EPOCH if epoch is None else epoch] * len(rows))
        gathered.rows += b"".join(rows)
        index.rows += len(rows)
        self._gathered_bytes += len(rows) * (len(rows[0]) + 16)

    def _write(self, data: bytes) -> int:
        offset = self.file.seek(self.index.size)
        self.index.size += self.file.write(data)
        return offset

    def _drop_last_batch(self) -> None:
        del self.index.tables[self._kept[0] :]
        self.index.size = self._kept[1]

    def settle(self, *, is_final: bool) -> None:
        """Unless it `is_final`, the last batch stays open, or a live run would make a table of each step."""
        self._drop_last_batch()
        batch = len(self.index.tables)
        for number, gathered in self._gathered.items():
            rows, width = len(gathered.orders), len(self.index.shapes[number].names) + 2
            cells = array("q", bytes(gathered.rows))
            columns = [gathered.orders, gathered.epochs, *(cells[at::width] for at in range(width))]
            offset = self._write(b"".join(columns))
            self.index.tables.append(Table(number, batch, offset, rows, min(columns[STEP]), max(columns[STEP])))
        if is_final:
            self._gathered, self._gathered_bytes = {}, 0
            self._kept = len(self.index.tables), self.index.size

    def tables(self, *kinds: str) -> Iterator[tuple[Shape, Table]]:
        shapes = self.index.shapes
        return ((shapes[table.shape], table) for table in self.index.tables if shapes[table.shape].kind in kinds)

    def read(self, table: Table, column: int, count: int = 1) -> bytes:
        """`count` neighbouring columns."""
        self.file.seek(table.offset + 8 * table.rows * column)
        return self.file.read(8 * table.rows * count)

    def cells(self, table: Table, column: int) -> "array[Any]":
        return array("q" if column in (ORDER, EPOCH, STEP) else "d", self.read(table, column))

    def event_at(self, begin: float, end: float) -> Any:
        self.file.seek(int(begin))
        return adapter_for(ev.AnyEvent).validate_json(self.file.read(int(end - begin)))


def _scratch_file() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)
