"""Reads the numbers and settings in one TensorBoard event file."""

import json
import math
import os
import re
import struct
import sys
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError

from eventbus._heard.folders import settings_in_text
from eventbus._view import board_messages as messages
from eventbus._view.board_format import FOOT, HEAD, checksum, head_for

# torch and TensorFlow 2 put the host, the pid and a count in a file's name.
_PROCESS = re.compile(r"tfevents\.\d+\.(.+\.\d+)\.\d+(\D.*)?$")
_HUGGING_FACE_ARGUMENTS = "args/text_summary"
# For a tensor's type, the field that has its values, and how they are packed if that is empty.
_NUMBERS = {
    messages.types.DT_FLOAT: ("float_val", "<f"),
    messages.types.DT_DOUBLE: ("double_val", "<d"),
    messages.types.DT_INT32: ("int_val", "<i"),
    messages.types.DT_INT64: ("int64_val", "<q"),
}


class BoardFile:
    """Holds its scalars as columns, in the order in which they were written."""

    def __init__(self, path: str, most_bytes: int = sys.maxsize) -> None:
        self.path = path
        found = _PROCESS.search(os.path.basename(path))
        self.process = found[1] if found else None
        self.began = math.inf
        self.times, self.steps, self.values = array("d"), array("q"), array("d")
        self.tags: list[str] = []
        self.hparams: list[tuple[float, dict[str, Any]]] = []
        """Each with its time."""
        self.arguments: dict[str, Any] = {}
        """Those of a Hugging Face trainer, or of a table of hyperparameters."""
        self.has_experiment = False
        """Whether it declares its hparams, as `add_hparams` does."""
        self.purge_step = 0
        self.left_out: Counter[str] = Counter()
        self._plugins: dict[str, str] = {}
        with open(path, "rb") as file:
            # What a running job adds meanwhile is left for the next import.
            for event in self._events(file, min(most_bytes, os.fstat(file.fileno()).st_size)):
                self._take(event)

    def _events(self, file: BinaryIO, remaining: int) -> Iterator[Any]:
        while remaining:
            head = file.read(HEAD)
            length = int.from_bytes(head[:8], "little")
            if HEAD + length + FOOT > remaining or head != head_for(length):
                self.left_out["unreadable bytes at the end of a file"] += remaining
                return
            remaining -= HEAD + length + FOOT
            data, event = file.read(length), None
            if file.read(FOOT) == checksum(data):
                with suppress(DecodeError):
                    event = messages.event.Event.FromString(data)
            if event is None or not math.isfinite(event.wall_time):
                self.left_out["damaged records"] += 1
            else:
                yield event

    def _take(self, event: Any) -> None:
        self.began = min(self.began, event.wall_time)
        if event.HasField("session_log") and event.session_log.status == messages.event.SessionLog.START:
            self.purge_step = event.step
        for value in event.summary.value:
            kind = value.WhichOneof("value")
            if kind == "simple_value":
                self._add(event, value.tag, value.simple_value)
                continue
            # TensorFlow 1 names the plugin only with a tag's first value.
            plugin = self._plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
            if plugin in ("scalars", "") and (number := _number_in(value.tensor)) is not None:
                self._add(event, value.tag, number)
            elif plugin == "hparams":
                self._take_hparams(event.wall_time, value.metadata.plugin_data.content)
            elif value.tag == _HUGGING_FACE_ARGUMENTS and (arguments := _mapping_in(value.tensor)):
                self.arguments = arguments
            elif plugin == "text" and (table := settings_in_text(value.tag, _text_in(value.tensor))):
                self.arguments = table
            else:
                self.left_out["images, histograms, texts or the like"] += 1

    def _add(self, event: Any, tag: str, value: float) -> None:
        self.times.append(event.wall_time)
        self.steps.append(event.step)
        self.values.append(value)
        self.tags.append(sys.intern(tag))

    def _take_hparams(self, time: float, content: bytes) -> None:
        try:
            data = messages.hparams.HParamsPluginData.FromString(content)
        except DecodeError:
            self.left_out["damaged records"] += 1
            return
        self.has_experiment |= data.HasField("experiment")
        if data.HasField("session_start_info"):
            given = data.session_start_info.hparams
            self.hparams.append((time, {name: _setting_in(given[name]) for name in sorted(given)}))


def _number_in(tensor: Any) -> float | None:
    if tensor.dtype not in _NUMBERS or any(each.size != 1 for each in tensor.tensor_shape.dim):
        return None
    field, packing = _NUMBERS[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(packing):
        return float(struct.unpack(packing, tensor.tensor_content)[0])
    return next(map(float, getattr(tensor, field)), None)


def _text_in(tensor: Any) -> str:
    return b"".join(tensor.string_val[:1]).decode(errors="replace")


def _mapping_in(tensor: Any) -> dict[str, Any]:
    with suppress(ValueError, IndexError, RecursionError):
        if isinstance(found := json.loads(tensor.string_val[0]), dict):
            return found
    return {}


def _setting_in(value: Any) -> object:
    kind = value.WhichOneof("kind")
    if kind == "number_value" and value.number_value.is_integer() and abs(value.number_value) < 2**53:
        return int(value.number_value)  # the plugin has only floats
    return getattr(value, kind) if kind in ("number_value", "string_value", "bool_value") else None
