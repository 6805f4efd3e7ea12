"""The adapter for Hugging Face's `Trainer`. Prefer `eventbus.attach`, which sees more than hooks can.

Importing it makes `report_to="eventbus"` work.
"""

from eventbus.extending import require

require("the Hugging Face adapter", "huggingface", "torch", "transformers")

from transformers.integrations import integration_utils  # noqa: E402

from eventbus.adapters._private import private  # noqa: E402
from eventbus.adapters.huggingface._callback import EventBusCallback, ReportTo  # noqa: E402

__all__ = ["EventBusCallback"]

_reporters = private(integration_utils, "INTEGRATION_TO_CALLBACK", 'report_to="eventbus" does not work', {})
_reporters.setdefault("eventbus", ReportTo)
