"""`eventbus label` and `eventbus rm`."""

import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from eventbus._browse.choosing import only_run
from eventbus._cli.sheet import Sheet
from eventbus._record import removing
from eventbus._record.labels import read_labels, write_labels
from eventbus._support.text import encodable
from eventbus._view import format as fmt


def label(text: str, name: str | None, tags: Sequence[str], untags: Sequence[str], note: str | None) -> int:
    """An empty name or note takes the label away. With nothing to change, it only prints them."""
    run = only_run(text).entry.run
    labels = before = read_labels(run)
    for tag in untags:
        if tag not in run.tags:
            raise ValueError(f"{run.shown_name} has no tag {tag!r}")
    if any(not tag or "," in tag for tag in tags):
        raise ValueError("a tag can neither be empty nor have a comma; give several as --tag one two")
    if name is not None:
        labels = replace(labels, name=encodable(name) or None)
    if note is not None:
        labels = replace(labels, note=encodable(note) or None)
    tags = list(map(encodable, tags))
    labels = replace(
        labels,
        tags=tuple(tag for tag in dict.fromkeys([*labels.tags, *tags]) if tag not in untags),
        removed_tags=tuple(tag for tag in dict.fromkeys([*labels.removed_tags, *untags]) if tag not in tags),
    )
    if labels != before:
        write_labels(run, labels)
    run.labels, sheet = labels, Sheet()
    sheet.line(f"{run.shown_name} ({run.unique_id})", "bold")
    sheet.rows([["tags", ", ".join(run.tags) or "-"], ["note", labels.note or "-"]])
    sheet.show()
    return 0


def remove(texts: Sequence[str], *, is_sure: bool) -> int:
    entries = list({each.run.attempts[0].key: each for each in (only_run(text).entry for text in texts)}.values())
    runs = [each.run for each in entries]
    removing.check_removable(runs, time.time())
    sheet = Sheet()
    for entry in entries:
        sizes = removing.sizes_of(entry.run)
        about = f"{entry.name} ({entry.run.unique_id}), {entry.status} at step {entry.step}"
        sheet.line(f"{about}: {len(sizes):,} files, {fmt.size(sum(sizes))}, in {os.path.dirname(entry.file)}")
    sheet.show()
    if not is_sure:
        if not _is_confirmed(len(runs)):
            print("Nothing was deleted.")
            return 1
        # The answer may have taken long enough for a job to resume.
        runs = [only_run(text).entry.run for text in texts]
        removing.check_removable(runs, time.time())
    removing.remove_first_versions(runs)
    for run in runs:
        removing.remove(run)
    print(f"Deleted {len(entries)} {'run' if len(entries) == 1 else 'runs'}.")
    keys = {attempt.key for run in runs for attempt in run.attempts}
    for copy in removing.neighbours_of(runs):
        if copy.main.key in keys:
            print(fmt.one_line(f"A copy of {copy.shown_name} stays in {copy.main.source.path}."))
    return 0


def _is_confirmed(count: int) -> bool:
    try:
        answer = input(f"Delete {'it' if count == 1 else 'them'} for good? [y/N] ")
    except EOFError:
        print(file=sys.stderr)
        raise ValueError("there was no answer; pass --yes to delete without being asked") from None
    return answer.strip().lower() in ("y", "yes")
