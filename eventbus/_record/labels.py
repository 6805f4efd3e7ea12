"""What people have said about a run afterwards. It is a small file beside the run's first event file."""

import hashlib
from collections.abc import Callable

from pydantic import ValidationError

from eventbus._record.source import Source
from eventbus._record.summaries import adapter_for
from eventbus._state.attempts import Labels, RunRecord


def labels_name(run: RunRecord) -> str:
    """Runs can share a folder, so the name says whose it is."""
    return f"labels-{hashlib.sha256(repr(run.attempts[0].key).encode()).hexdigest()[:12]}.json"


def labels_file(run: RunRecord) -> str:
    return _first_source(run).path_in_folder(labels_name(run))


def _first_source(run: RunRecord) -> Source:
    source: Source = run.attempts[0].parts[0][0]
    return source


def read_labels(run: RunRecord) -> Labels:
    if (data := _first_source(run).read_in_folder(labels_name(run))) is None:
        return Labels()
    try:
        labels: Labels = adapter_for(Labels).validate_json(data.decode("utf-8-sig"))
    except (ValidationError, UnicodeDecodeError):
        raise ValueError(f"{labels_file(run)} does not hold labels as JSON in UTF-8; mend it or delete it") from None
    return labels


def write_labels(run: RunRecord, labels: Labels) -> None:
    _first_source(run).write_in_folder(labels_name(run), adapter_for(Labels).dump_json(labels, indent=2) + b"\n")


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
