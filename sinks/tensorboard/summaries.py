"""TensorBoard's records for all that is not a scalar."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from eventbus._view import board_messages as messages
from eventbus._view import format as fmt
from eventbus.events import Histogram, RunEnd

_COMPONENT = r"(loss/|(.*_)?supp_data_).+"
_CHARTS = {
    "training and evaluation": r"^(.+/)?((train|val|valid|validation|eval|test)_)?loss$",
    "training components": rf"^(train/)?{_COMPONENT}",
    "evaluation components": rf"^(?!train/)[^/]+/{_COMPONENT}",
}
_STATUSES = {"finished": "SUCCESS", "stopped": "SUCCESS", "unknown": "UNKNOWN"}


def text(tag: str, content: str) -> Any:
    """As a code block, since TensorBoard would read it as Markdown."""
    return _string(tag, "text", "\n".join(f"    {line}" for line in fmt.lines(content)).encode())


def image(tag: str, png: bytes, width: int, height: int) -> Any:
    return messages.summary.Summary.Value(
        tag=tag, image=messages.summary.Summary.Image(encoded_image_string=png, width=width, height=height)
    )


def histogram(event: Histogram) -> Any:
    width = (event.high / 2 - event.low / 2) / len(event.counts) * 2
    edges = [event.low + width * number for number in range(len(event.counts) + 1)]
    middles = [edge + width / 2 for edge in edges[:-1]]
    value = messages.summary.Summary.Value(tag=event.name)
    value.histo.min, value.histo.max, value.histo.num = event.low, event.high, sum(event.counts)
    value.histo.sum = sum(count * middle for count, middle in zip(event.counts, middles, strict=True))
    value.histo.sum_squares = sum(count * middle * middle for count, middle in zip(event.counts, middles, strict=True))
    value.histo.bucket_limit.extend(edges[1:] if width else [event.high])
    value.histo.bucket.extend(event.counts if width else [sum(event.counts)])
    return value


def loss_charts_for(tags: Iterable[str]) -> set[str]:
    """The titles of the charts that would show one of these tags."""
    losses = [tag for tag in tags if "loss" in tag or "supp_data_" in tag]
    return {title for title, pattern in _CHARTS.items() if any(re.match(pattern, tag) for tag in losses)}


def loss_charts(titles: Container[str]) -> Any:
    """Charts of several tags for the Custom Scalars tab. They need no folder per metric."""
    charts = [
        messages.layout.Chart(title=title, multiline=messages.layout.MultilineChartContent(tag=[pattern]))
        for title, pattern in _CHARTS.items()
        if title in titles
    ]
    layout = messages.layout.Layout(category=[messages.layout.Category(title="Loss", chart=charts)])
    return _string("custom_scalars__config__", "custom_scalars", layout.SerializeToString())


def settings_text(config: Mapping[str, Any]) -> str:
    return "\n".join(fmt.one_line(f"{name}: {value}") for name, value in fmt.flatten(config).items())


def session_start(config: Mapping[str, Any], time: float) -> Any:
    """With no list of columns, TensorBoard shows every run's settings and the last value of every scalar."""
    data = messages.hparams.HParamsPluginData()
    data.session_start_info.start_time_secs = time
    for name, value in fmt.flatten(config).items():
        setting = data.session_start_info.hparams[name]
        if isinstance(value, bool):
            setting.bool_value = value
        elif isinstance(value, int | float) and abs(value) <= 2**53:
            setting.number_value = value
        else:
            setting.string_value = str(value)
    return _hparams("session_start_info", data)


def session_end(end: RunEnd) -> Any:
    data = messages.hparams.HParamsPluginData()
    data.session_end_info.status = messages.api.Status.Value(f"STATUS_{_STATUSES.get(end.status, 'FAILURE')}")
    data.session_end_info.end_time_secs = end.time
    return _hparams("session_end_info", data)


def _hparams(name: str, data: Any) -> Any:
    value = _string(f"_hparams_/{name}", "hparams", b"")
    value.metadata.plugin_data.content = data.SerializeToString()
    return value


def _string(tag: str, plugin: str, content: bytes) -> Any:
    value = messages.summary.Summary.Value(tag=tag)
    value.metadata.plugin_data.plugin_name = plugin
    value.tensor.dtype = messages.types.DT_STRING
    value.tensor.string_val.append(content)
    return value
