"""The small things that every custom PyTorch trainer needs."""

import contextlib
from collections.abc import Iterator

from eventbus._optional import require

require("eventbus.adapters.pytorch", "torch", "torch")

from torch import nn  # noqa: E402

__all__ = ["evaluating"]


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[nn.Module]:
    """Put a model in evaluation mode, and then give each submodule its own mode back. Gradients stay on."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield model
    finally:
        for module, training in modes:  # parents come first, and `train` may be overridden
            if module.training != training:
                module.train(training)
