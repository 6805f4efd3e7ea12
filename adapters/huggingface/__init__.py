"""The adapter for Hugging Face's `Trainer`. Prefer `eventbus.attach`, which sees more than hooks can."""

from eventbus.extending import require

require("the Hugging Face adapter", "huggingface", "torch", "transformers")

from eventbus.adapters.huggingface._callback import EventBusCallback  # noqa: E402

__all__ = ["EventBusCallback"]
