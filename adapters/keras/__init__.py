"""The adapter for Keras 3, on any backend. Prefer `eventbus.attach`, which also sees how a call ends."""

from eventbus.extending import require

require("the Keras adapter", "keras", "keras")

from eventbus.adapters.keras._callback import EventBusCallback  # noqa: E402

__all__ = ["EventBusCallback"]
