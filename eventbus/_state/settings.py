"""Which settings make two jobs the same experiment."""

import hashlib
import json
import re

from eventbus import events as ev
from eventbus._support.text import flatten

_NAMES_THE_CHECKPOINT = re.compile(
    r"(^|[._-])(resume\w*|restore(?![_-]best)\w*|(?<!model_)(ckpt|checkpoint)([._-](path|dir|file|name))?$"
    r"|(init|load)[_-](from|path|dir)$|load$)"
    # With a word before it, as in `swa_start_epoch`, it is a hyperparameter.
    r"|^(train\w*\.)?(start|initial)[_-](step|epoch|iter\w*)$",
    re.IGNORECASE,
)
_NO_WEIGHTS = ("scratch", "none", "None", "never", "no", "auto", "allow")


def fingerprint(start: ev.RunStart) -> str:
    """The same for a job and its resume, which differ in the settings that name the checkpoint."""
    # Hugging Face and SummaryWriter make up a folder for their logs, with the time in its name.
    made_up = ("logging_dir", "log_dir") if start.origin and start.origin.source else ("logging_dir",)
    settings = {
        name: value
        for name, value in flatten(start.config).items()
        if name not in made_up and not _NAMES_THE_CHECKPOINT.search(name)
    }
    return hashlib.sha256(json.dumps([start.name, settings], sort_keys=True).encode()).hexdigest()[:16]


def names_other_weights(start: ev.RunStart, first: ev.RunStart) -> bool:
    """A `checkpoint` that a run had from step 0 is no resume's. It may be the model that the run fine-tunes."""
    if first.step:
        return False
    settings = flatten(start.config)
    return any(
        value and isinstance(value, str) and value != settings.get(name) and value not in _NO_WEIGHTS
        for name, value in flatten(first.config).items()
        if _NAMES_THE_CHECKPOINT.search(name)
    )
