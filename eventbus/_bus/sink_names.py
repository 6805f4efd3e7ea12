"""The names of the sinks. This imports little, because `eventbus run` checks them before it starts its command."""

import re
from collections.abc import Callable
from typing import Any

from eventbus._support.text import suggest

GROUP = "eventbus.sinks"
BUILTIN = {
    "apprise": "eventbus.sinks.apprise.sink:AppriseSink",
    "mlflow": "eventbus.sinks.mlflow.sink:MlflowSink",
    "wandb": "eventbus.sinks.wandb.sink:WandbSink",
    "discord": "eventbus.sinks.discord.sink:DiscordSink",
    "notebook": "eventbus.sinks.notebook.sink:NotebookSink",
    "prometheus": "eventbus.sinks.prometheus.sink:PrometheusSink",
    "jsonl": "eventbus._bus.files:JsonlSink",
    "tensorboard": "eventbus.sinks.tensorboard.sink:TensorBoardSink",
    "terminal": "eventbus.sinks.terminal.sink:TerminalSink",
    "tqdm": "eventbus.sinks.tqdm:TqdmSink",
}
DISPLAYS = ("auto", "tqdm", "terminal", "notebook")
registered: dict[str, Callable[..., Any]] = {}


def sink_names() -> list[str]:
    from importlib.metadata import entry_points

    return sorted({*BUILTIN, *registered, *entry_points(group=GROUP).names})


def is_known(name: str) -> bool:
    return name == "auto" or name in BUILTIN or name in sink_names()


def check_name(name: str) -> None:
    if not is_known(name):
        from eventbus._support.secrets import redact

        known = ["auto", *sink_names()]
        raise ValueError(f"unknown sink {redact(name)!r}.{suggest(name, known)} Sinks: {', '.join(known)}.")


def split_names(text: str) -> list[str]:
    """At commas, except for those inside a URL, such as one with several recipients."""
    names: list[str] = []
    for part in filter(None, map(str.strip, text.split(","))):
        if (
            names
            and names[-1].startswith("apprise:")
            and (re.match(r"\w+://", part) or not is_known(part.split(":")[0]))
        ):
            names[-1] += f",{part}"
        else:
            names.append(part)
    return names
