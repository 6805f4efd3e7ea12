"""The rules about running out of room."""

from collections.abc import Iterator, Mapping, Sequence

from pydantic import Field

from eventbus._monitor.gpu import may_hold_idle_memory
from eventbus._monitor.rule import Finding, Rule
from eventbus._state.rows import Item
from eventbus.events import SystemStats


class _Capacity(Rule):
    only = SystemStats
    _is_open = False

    def observe(self, items: Sequence[Item]) -> Iterator[Finding]:
        for event in items:
            if type(event) is SystemStats and (verdict := self._judge(event.metrics)) and verdict[0] != self._is_open:
                self._is_open = verdict[0]
                yield Finding(verdict[1], "warning" if self._is_open else "info")

    def _judge(self, figures: Mapping[str, float]) -> tuple[bool, str] | None:
        """Whether the resource is nearly full, and a sentence that says so.

        Recovery needs some margin, so that alerts do not flap.
        """
        raise NotImplementedError


class GpuMemory(_Capacity):
    name = "gpu_memory"

    class Options(Rule.Options):
        share: float = Field(0.97, gt=0, le=1)

    def __init__(self, options: Options) -> None:
        self._share = options.share
        self._others_before = 0.0

    def _judge(self, figures: Mapping[str, float]) -> tuple[bool, str] | None:
        if not (total := figures.get("gpu_memory_total_gib")):
            return None
        needed = figures.get("gpu_memory_gib", 0.0)
        if "torch_peak_gib" in figures:
            # torch's cache fills the device in a healthy run, so count only what it has really needed. Its figures are
            # a moment older than the driver's, so a cache that has just grown looks like another program, once.
            others = max(0.0, needed - figures.get("torch_reserved_gib", 0.0))
            needed = min(others, self._others_before) + figures["torch_peak_gib"]
            self._others_before = others
        elif may_hold_idle_memory():
            return None
        is_full = needed / total >= self._share - (0.05 if self._is_open else 0.0)
        return (
            is_full,
            f"GPU memory {'is nearly full' if is_full else 'has room again'}: {needed:.1f} of {total:.1f} GiB",
        )


class Disk(_Capacity):
    name = "disk"

    class Options(Rule.Options):
        free_gib: float = Field(2.0, gt=0)

    def __init__(self, options: Options) -> None:
        self._least = options.free_gib

    def _judge(self, figures: Mapping[str, float]) -> tuple[bool, str] | None:
        if (free := figures.get("disk_free_gib")) is None:
            return None
        is_full = free < self._least * (2 if self._is_open else 1)
        return is_full, f"the disk for logs or checkpoints {'has only' if is_full else 'again has'} {free:.1f} GiB free"
