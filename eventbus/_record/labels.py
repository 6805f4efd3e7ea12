"""What people have said about a run afterwards. It is a small file beside the run's first event file."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from eventbus._record.files import replace_file
from eventbus._record.summaries import adapter_for
from eventbus._state.attempts import Labels, RunRecord


def labels_file(run: RunRecord) -> str:
    """Runs can share a folder, so the name says whose it is."""
    first = run.attempts[0]
    digest = hashlib.sha256(repr(first.key).encode()).hexdigest()[:12]
    return os.path.join(os.path.dirname(first.parts[0][0].path), f"labels-{digest}.json")


def read_labels(run: RunRecord) -> Labels:
    path = labels_file(run)
    try:
        with open(path, "rb") as file:
            labels: Labels = adapter_for(Labels).validate_json(file.read().decode("utf-8-sig"))
    except FileNotFoundError:
        return Labels()
    except (ValidationError, UnicodeDecodeError):
        raise ValueError(f"{path} does not hold a run's labels as JSON in UTF-8; mend it or delete it") from None
    return labels


def write_labels(run: RunRecord, labels: Labels) -> None:
    replace_file(Path(labels_file(run)), adapter_for(Labels).dump_json(labels, indent=2) + b"\n")


def refresh_labels(runs: list[RunRecord], warn: Callable[[object, str], None]) -> bool:
    """Returns whether any have changed."""
    has_changed = False
    for run in runs:
        try:
            labels = read_labels(run)
        except (OSError, ValueError) as error:
            warn(labels_file(run), f"skipped labels: {error}")
        else:
            has_changed |= labels != run.labels
            run.labels = labels
    return has_changed
