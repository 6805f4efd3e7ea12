"""tensorboardX's protocol buffers, without the rest of it."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

_PACKAGE = "tensorboardX"


def _load(*names: str) -> list[Any]:
    """The package's `__init__` imports torch, which a JAX program must not pay for. So it is skipped."""
    spec = None if _PACKAGE in sys.modules else find_spec(_PACKAGE)
    if spec is not None:
        sys.modules[_PACKAGE] = module_from_spec(spec)
    try:
        return [import_module(f"{_PACKAGE}.proto.{name}_pb2") for name in names]
    finally:
        # A later `import tensorboardX` has to get the real thing.
        if spec is not None:
            for name in [each for each in sys.modules if each.partition(".")[0] == _PACKAGE]:
                del sys.modules[name]


api, event, hparams, layout, summary, types = _load("api", "event", "plugin_hparams", "layout", "summary", "types")
