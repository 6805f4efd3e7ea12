"""`eventbus diff`: what differs between two runs."""

import difflib
import re
import shlex
from collections.abc import Mapping
from typing import Any

from eventbus import events as ev
from eventbus._browse.cells import progress_text
from eventbus._browse.choosing import only_run
from eventbus._browse.comparing import Comparison
from eventbus._browse.entry import Entry
from eventbus._browse.settings import ABSENT, differing
from eventbus._cli.sheet import Sheet
from eventbus._record.code import DIFF, PACKAGES, SCRIPT, kept_text
from eventbus._view import format as fmt

_MOST_METRICS = 30


def diff(first: str, second: str) -> int:
    runs = [only_run(first).entry, only_run(second).entry]
    labels = Comparison(runs).labels
    names, sheet = [labels[each] for each in runs], Sheet()
    _add_table(sheet, "Settings", names, [each.settings for each in runs])
    _add_code(sheet, names, runs)
    packages = [kept_text(each.main, PACKAGES) for each in runs]
    if None in packages:  # only the few versions in the start can be compared
        _add_table(sheet, "Versions", names, [_origin(each).versions for each in runs])
        sheet.indented(["The other packages are unknown, since a run has not kept its list."], "dim")
    else:
        _add_table(sheet, "Versions", names, [_versions(*each) for each in zip(runs, packages, strict=True)])
    _add_results(sheet, names, runs)
    sheet.show()
    return 0


def _origin(entry: Entry) -> ev.Origin:
    return entry.start.origin or ev.Origin()


def _versions(entry: Entry, packages: str | None) -> dict[str, str]:
    pairs = (line.partition("==") for line in (packages or "").splitlines() if "==" in line)
    return {**_origin(entry).versions, **{name: version for name, _, version in pairs}}


def _add_table(sheet: Sheet, title: str, names: list[str], sides: list[Any]) -> None:
    sheet.heading(title)
    # Versions are texts, in which 2.1 and 2.10 differ.
    compared = sides if title == "Settings" else [{name: f"v{each}" for name, each in side.items()} for side in sides]
    if keys := differing(compared):
        sheet.rows(
            [["", *names], *([key, *(str(side.get(key, ABSENT)) for side in sides)] for key in keys)], has_headings=True
        )
    else:
        sheet.indented(["The same." if sides[0] else "None are recorded."])


def _add_code(sheet: Sheet, names: list[str], runs: list[Entry]) -> None:
    origins = list(map(_origin, runs))
    facts = [{"commit": each.git_commit or "unknown", "command": shlex.join(each.command)} for each in origins]
    sheet.heading("Code")
    rows = [[name, *(each[name] for each in facts)] for name in facts[0] if facts[0][name] != facts[1][name]]
    if rows:
        sheet.rows([["", *names], *rows], has_headings=True)
    if origins[0].git_commit and origins[0].git_commit == origins[1].git_commit:
        sheet.indented([f"The commit is the same, {origins[0].git_commit[:10]}."])
    scripts = [kept_text(each.main, SCRIPT) for each in runs]
    if scripts[0] is None or scripts[1] is None:
        sheet.indented(["Whether the scripts differ is unknown, since one was not kept."], "dim")
    elif scripts[0] == scripts[1]:
        sheet.indented(["The script is the same."])
    else:
        _add_lines(sheet, scripts[0], scripts[1], [f"the script of {name}" for name in names])
    _add_changes(sheet, names, runs)


def _add_changes(sheet: Sheet, names: list[str], runs: list[Entry]) -> None:
    """Those that were not committed."""
    texts = [kept_text(each.main, DIFF) for each in runs]
    if any(text is None and _origin(each).git_dirty is not False for each, text in zip(runs, texts, strict=True)):
        sheet.indented(["Whether other files differ is unknown, since git's diff was not kept."], "dim")
        return
    sheet.indented(["Other files that git does not track are not kept, so whether they differ is unknown."], "dim")
    changes = [_by_file(text or "") for text in texts]
    for file in dict.fromkeys([*changes[0], *changes[1]]):
        if changes[0].get(file) != changes[1].get(file):
            for name, each in zip(names, changes, strict=True):
                sheet.indented(
                    [f"{file} in {name}: {'changed since the commit' if file in each else 'as committed'}"], "bold"
                )
                _add_patch(sheet, each.get(file, []))


def _by_file(patch: str) -> Mapping[str, list[str]]:
    """Each file's lines, without git's headers."""
    found = {}
    for part in re.split(r"(?m)^diff --git ", patch)[1:]:
        head, *lines = part.splitlines()
        first = next((at for at, line in enumerate(lines) if line.startswith("@@")), 0)
        found[head.rpartition(" b/")[2]] = lines[first:]
    return found


def _add_lines(sheet: Sheet, one: str, other: str, titles: list[str]) -> None:
    _add_patch(
        sheet, list(difflib.unified_diff(one.splitlines(), other.splitlines(), titles[0], titles[1], n=2, lineterm=""))
    )


def _add_patch(sheet: Sheet, lines: list[str]) -> None:
    for line in lines:
        sheet.indented([line], {"+": "green", "-": "red", "@": "dim"}.get(line[:1]))


def _add_results(sheet: Sheet, names: list[str], runs: list[Entry]) -> None:
    sheet.heading("Results")
    rows = [["", *names], ["status", *(each.status for each in runs)], ["step", *map(progress_text, runs)]]
    rows.append(["time", *(fmt.duration(each.seconds) for each in runs)])
    bests = [{each.best.criterion.heading: each.best.value} if each.best else {} for each in runs]
    ordered = dict.fromkeys(name for each in runs for name in (*each.ranked_metrics, *each.metrics))
    values = [
        best | {f"last {name}": each.metrics[name].last for name in ordered if name in each.metrics}
        for best, each in zip(bests, runs, strict=True)
    ]
    keys = [*(bests[0] | bests[1]), *(f"last {name}" for name in ordered)]
    keys = [key for key in keys if repr(values[0].get(key)) != repr(values[1].get(key))]
    leading = {*bests[0], *bests[1], *(f"last {name}" for each in runs for name in each.ranked_metrics)}
    shown = [key for key in keys if key in leading][:_MOST_METRICS]
    rows += ([key, *_told_apart([each.get(key) for each in values])] for key in shown)
    sheet.rows(rows, has_headings=True)
    sheet.left_out(len(keys) - len(shown), "more metrics that differ", "`eventbus runs --format json` has all")


def _told_apart(values: list[float | None]) -> list[str]:
    texts = ["-" if each is None else fmt.number(each) for each in values]
    return (
        texts
        if None in values or float(texts[0]) != float(texts[1])
        else [fmt.exact(each) for each in values if each is not None]
    )
