"""TensorBoard's records for all that is not a scalar."""

from collections.abc import Mapping
from typing import Any

from tensorboardX.proto import api_pb2, layout_pb2, plugin_hparams_pb2
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.proto.types_pb2 import DT_STRING

from eventbus._capture.config import flatten
from eventbus._view import format as fmt
from eventbus.events import RunEnd, RunStart

_COMPONENT = r"(loss/|(.*_)?supp_data_).+"
_CHARTS = {
    "training and evaluation": r"^(.+/)?loss$",
    "training components": rf"^(train/)?{_COMPONENT}",
    "evaluation components": rf"^(?!train/)[^/]+/{_COMPONENT}",
}
_STATUSES = {"finished": "SUCCESS", "stopped": "SUCCESS", "unknown": "UNKNOWN"}


def text(tag: str, content: str) -> Any:
    """As a code block, since TensorBoard would read it as Markdown."""
    return _string(tag, "text", "\n".join(f"    {line}" for line in fmt.lines(content)).encode())


def image(tag: str, png: bytes, width: int, height: int) -> Any:
    return Summary.Value(tag=tag, image=Summary.Image(encoded_image_string=png, width=width, height=height))


def loss_charts() -> Any:
    """Charts of several tags for the Custom Scalars tab. They need no folder per metric."""
    charts = [
        layout_pb2.Chart(title=title, multiline=layout_pb2.MultilineChartContent(tag=[pattern]))
        for title, pattern in _CHARTS.items()
    ]
    layout = layout_pb2.Layout(category=[layout_pb2.Category(title="Loss", chart=charts)])
    return _string("custom_scalars__config__", "custom_scalars", layout.SerializeToString())


def settings_text(config: Mapping[str, Any]) -> str:
    return "\n".join(fmt.one_line(f"{name}: {value}") for name, value in flatten(config).items())


def session_start(start: RunStart) -> Any:
    """With no list of columns, TensorBoard shows every run's settings and the last value of every scalar."""
    data = plugin_hparams_pb2.HParamsPluginData()
    data.session_start_info.start_time_secs = start.time
    for name, value in flatten(start.config).items():
        setting = data.session_start_info.hparams[name]
        if isinstance(value, bool):
            setting.bool_value = value
        elif isinstance(value, int | float) and abs(value) <= 2**53:
            setting.number_value = value
        else:
            setting.string_value = str(value)
    return _hparams("session_start_info", data)


def session_end(end: RunEnd) -> Any:
    data = plugin_hparams_pb2.HParamsPluginData()
    data.session_end_info.status = api_pb2.Status.Value(f"STATUS_{_STATUSES.get(end.status, 'FAILURE')}")
    data.session_end_info.end_time_secs = end.time
    return _hparams("session_end_info", data)


def _hparams(name: str, data: Any) -> Any:
    value = _string(f"_hparams_/{name}", "hparams", b"")
    value.metadata.plugin_data.content = data.SerializeToString()
    return value


def _string(tag: str, plugin: str, content: bytes) -> Any:
    value = Summary.Value(tag=tag)
    value.metadata.plugin_data.plugin_name = plugin
    value.tensor.dtype = DT_STRING
    value.tensor.string_val.append(content)
    return value
