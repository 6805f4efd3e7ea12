"""Keeps a run's id beside the trainer's state, and finds the step and the run that some weights are from.

The state itself has no room for it: a resume that restores callbacks warns of any key that it does not know.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from transformers import Trainer

from eventbus.adapters._framework import Lineage, lineage_in
from eventbus.adapters._private import locals_of

_THEIRS, _OURS = "trainer_state.json", "eventbus.json"


def keep_lineage(folder: str, lineage: Lineage) -> None:
    """Call this once the trainer has saved its state there."""
    with contextlib.suppress(FileNotFoundError):  # it has saved none, or has removed the checkpoint already
        digest = hashlib.sha256(Path(folder, _THEIRS).read_bytes()).hexdigest()
        Path(folder, _OURS).write_text(json.dumps({**lineage, "state_sha256": digest}))


def _saved_in(folder: object) -> tuple[int, Lineage | None]:
    if not isinstance(folder, str | os.PathLike) or not folder:
        return 0, None
    step, lineage = 0, None
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        text = Path(folder, _THEIRS).read_bytes()
        state = json.loads(text)
        step = int(state["global_step"])
        lineage = lineage_in((state.get("stateful_callbacks") or {}).get("eventbus"))  # where earlier versions kept it
        ours = json.loads(Path(folder, _OURS).read_bytes())
        if ours["state_sha256"] == hashlib.sha256(text).hexdigest():  # or another job has since saved over it
            lineage = lineage_in(ours)
    return step, lineage


def lineage_of_resume() -> Lineage | None:
    """The attempt that saved the checkpoint from which the training in progress has resumed."""
    so = "a resume does not know the run that saved its checkpoint"
    call = locals_of(Trainer, "train", "resume_from_checkpoint", so=so) or {}
    return _saved_in(call.get("resume_from_checkpoint"))[1]


def origin_of_weights(args: Any, state: Any, model: Any, trained_by: Lineage | None) -> tuple[int, Lineage | None]:
    """For an evaluation. `trained_by` is the last training that this trainer has done."""
    if trained_by is None:  # the model may have been loaded only to be evaluated
        step, lineage = _saved_in(getattr(model, "name_or_path", None))
        if state.global_step in (0, step):
            return step, lineage
    if state.global_step and args.load_best_model_at_end and state.best_model_checkpoint:
        return state.best_global_step or state.global_step, trained_by
    return state.global_step, trained_by
