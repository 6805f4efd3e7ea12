"""The adapter for Hugging Face's `Trainer`. Prefer `eventbus.attach`, which sees more than hooks can.

Importing it makes `report_to="eventbus"` work.
"""

from eventbus.extending import require

require("the Hugging Face adapter", "huggingface", "torch", "transformers")

from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK  # noqa: E402

from eventbus.adapters.huggingface._callback import EventBusCallback, ReportTo  # noqa: E402

__all__ = ["EventBusCallback"]

INTEGRATION_TO_CALLBACK.setdefault("eventbus", ReportTo)
