"""The base of the built-in sinks, whose dataclass fields are their options."""

import dataclasses
from typing import Any

from pydantic import ConfigDict

from eventbus._sink import Sink

OPTIONS = ConfigDict(extra="forbid", hide_input_in_errors=True)


@dataclasses.dataclass
class BuiltinSink(Sink):
    """Keeps only options until `open`, so that it pickles and compares as its configuration."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __setstate__(self, options: dict[str, Any]) -> None:
        vars(self).update(options)
        self.__post_init__()

    def __post_init__(self) -> None:
        """Check what the option types cannot, such as that a package is installed."""
