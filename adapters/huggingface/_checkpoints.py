"""Keeps a run's id in the trainer's checkpoints, and finds the step and the run that some weights are from."""

import contextlib
import json
from pathlib import Path
from typing import Any

from eventbus.adapters._framework import Lineage, lineage_in

# Trainer saves `state.stateful_callbacks` with each checkpoint, and ignores a key that names no callback.
_KEY = "eventbus"


def keep_lineage(state: Any, lineage: Lineage) -> None:
    state.stateful_callbacks[_KEY] = dict(lineage)


def origin_of_weights(args: Any, state: Any, model: Any, *, is_training: bool) -> tuple[int, Lineage | None]:
    step, lineage = state.global_step, lineage_in(state.stateful_callbacks.get(_KEY))
    if is_training:
        return step, lineage
    if step and args.load_best_model_at_end and state.best_model_checkpoint:
        return state.best_global_step or step, lineage
    if not step and (folder := getattr(model, "name_or_path", None)):  # it was loaded only to be evaluated
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads(Path(folder, "trainer_state.json").read_bytes())
            return int(saved["global_step"]), lineage_in((saved.get("stateful_callbacks") or {}).get(_KEY))
    return step, lineage
