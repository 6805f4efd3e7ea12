"""`eventbus show`: one run's story, what it recorded around a step, or what it printed."""

import sys
import textwrap
from typing import Any

from eventbus._browse.cells import checkpoint_text, progress_text, score_text
from eventbus._browse.choosing import newest_run
from eventbus._browse.entry import Entry
from eventbus._browse.story import moments_at, story_of
from eventbus._cli import formats
from eventbus._cli.files import progress
from eventbus._cli.sheet import STATUS_COLOURS, Sheet
from eventbus._record.output_file import read_output
from eventbus._view import format as fmt
from eventbus._view import phrases, time_spent
from eventbus._view.urls import place_of

_MOST_SETTINGS, _MOST_ATTEMPTS, _MOST_METRICS, _MOST_ALERTS, _MOST_CHECKPOINTS = 12, 6, 8, 5, 3
_TRACEBACK_LINES, _MOST_LINES_AT_A_STEP = 8, 40
_WIDTH = 100


def show(run: str, step: int | None, form: str, *, output: bool) -> int:
    if output and step is not None:
        raise ValueError("--step shows the lines printed around that step, so it cannot go with --output")
    with progress("reading", [place_of(run)]) as on_progress:
        entry, _, namesakes = chosen = newest_run(run, on_progress)
        if output:
            told: Any = _output_of(entry)
        else:
            told = story_of(entry) if step is None else moments_at(entry, step)
    if namesakes:
        others = chosen.ids_of(namesakes)
        note = f"this is the newest of {len(namesakes) + 1:,} runs that {run} stands for; the others: {others}"
        print(f"eventbus: {fmt.one_line(note)}", file=sys.stderr)
    if form == "json":
        formats.print_json(told)
        return 0
    sheet = Sheet()
    if output:
        _add_output(sheet, told)
    elif step is None:
        _add_story(sheet, entry, told)
    else:
        for moment in told:
            _add_moment(sheet, entry, step, moment)
    sheet.show()
    return 0


def _output_of(entry: Entry) -> list[dict[str, Any]]:
    kept = [read_output(attempt) for attempt in entry.run.attempts]
    if not any(kept):
        raise ValueError(f"no output of {entry.name} is kept: it printed nothing, or was told to keep none")
    return [{"attempt": number, **line._asdict()} for number, lines in enumerate(kept, 1) for line in lines or ()]


def _add_output(sheet: Sheet, lines: list[dict[str, Any]]) -> None:
    attempt = lines[0]["attempt"] if lines[0]["attempt"] == lines[-1]["attempt"] else None
    for line in lines:
        if line["attempt"] != attempt:
            attempt = line["attempt"]
            sheet.heading(f"Attempt {attempt}")
        sheet.line(line["text"])


def _add_story(sheet: Sheet, entry: Entry, story: dict[str, Any]) -> None:
    _add_head(sheet, entry, story)
    _add_attempts(sheet, story["attempts"])
    _add_results(sheet, entry, story["metrics"])
    if alerts := story["alerts"]:
        sheet.heading("Alerts")
        at_least = "or more earlier" if story["may_lack_alerts"] else "earlier"
        sheet.left_out(len(alerts) - _MOST_ALERTS, at_least, "the page has all")
        sheet.rows([_remark_row(each) for each in alerts[-_MOST_ALERTS:]])
    _add_checkpoints(sheet, entry, story["checkpoints"])
    if (spent := time_spent.told(entry.account)).rows:
        sheet.heading("Time")
        sheet.indented(textwrap.wrap(" ".join(spent.lines), _WIDTH))
    if story["last_output"]:
        sheet.heading("Last output")
        sheet.indented(fmt.clip(each, 300) for each in story["last_output"])


def _add_head(sheet: Sheet, entry: Entry, story: dict[str, Any]) -> None:
    position = f"at step {progress_text(entry)} after {fmt.duration(entry.seconds)}"
    eta = "" if entry.eta is None else f", ETA {fmt.duration(entry.eta)}"
    sheet.line(f"{entry.name} {entry.status} {position}{eta}", f"bold {STATUS_COLOURS.get(entry.status, 'yellow')}")
    about = [[name, str(story[name])] for name in ("id", "group", "tags", "note") if story[name]]
    if story["parent"]:
        about.append(["branch", f"of {story['parent']}, from step {story['parent_step']}"])
    if chosen := phrases.chosen_among(entry.settings, entry.start):
        shown = [f"{name}={fmt.clip(str(value), 40)}" for name, value in list(chosen.items())[:_MOST_SETTINGS]]
        more = len(entry.settings) - len(shown)
        about.append(["settings", " ".join(shown) + (f" and {more:,} more" if more else "")])
    sheet.rows([*about, ["file", entry.file]])
    if (error := entry.error) is not None:
        sheet.heading("Cause")
        lines = fmt.lines(error.traceback) if error.traceback else []
        sheet.left_out(len(lines) - _TRACEBACK_LINES, "earlier lines")
        sheet.indented(lines[-_TRACEBACK_LINES:])
        if not any(line.endswith(story["error"]) for line in lines[-_TRACEBACK_LINES:]):
            sheet.indented(fmt.lines(fmt.clip(story["error"], 1000)), "red")


def _add_attempts(sheet: Sheet, attempts: list[dict[str, Any]]) -> None:
    sheet.heading("Attempts")
    sheet.left_out(len(attempts) - _MOST_ATTEMPTS, "earlier")
    rows = []
    for number, each in list(enumerate(attempts, 1))[-_MOST_ATTEMPTS:]:
        work = f"steps {each['first_step']} to {each['last_step']}"
        if each["task"] != "train":
            work = f"{each['task']} at step {each['last_step']}"
        ending = each["status"]
        if each["superseded_after"] is not None:
            ending += f", superseded after step {each['superseded_after']}"
        if each["error"] and number < len(attempts):
            ending += f" ({fmt.clip(each['error'], 80)})"
        rows.append([str(number), fmt.date(each["started"]), each["host"], fmt.duration(each["seconds"]), work, ending])
    sheet.rows(rows)


def _add_results(sheet: Sheet, entry: Entry, metrics: dict[str, dict[str, Any]]) -> None:
    if not metrics:
        return
    sheet.heading("Results")
    if (best := entry.best) is not None:
        sheet.indented([f"{best.criterion.heading} {score_text(best)} at step {best.step}"], "green")
    elif entry.monitored is not None and entry.mode is None:
        sheet.indented([f"There is no best, since nothing says which {entry.monitored} is better."])
    shown = (entry.ranked_metrics or list(metrics))[:_MOST_METRICS]
    rows = [["metric", "at best", "last", "lowest", "highest", ""]]
    for name in shown:
        each = metrics[name]
        extremes = [
            f"{fmt.number(each[end])} at {each[end + '_step']}" if end in each else "-" for end in ("min", "max")
        ]
        then = "-" if each["at_best"] is None else fmt.number(each["at_best"])
        ranks = phrases.of_ranks(entry.metrics[name].ranks.fewest)
        rows.append([name, then, fmt.number(each["last"]), *extremes, ranks and f"at the fewest{ranks}"])
    sheet.rows(rows if best else [[name, *rest] for name, _, *rest in rows], has_headings=True)
    sheet.left_out(len(metrics) - len(shown), "more metrics")


def _add_checkpoints(sheet: Sheet, entry: Entry, checkpoints: list[dict[str, Any]]) -> None:
    if not checkpoints:
        return
    sheet.heading("Checkpoints")
    if best := checkpoint_text(entry):
        sheet.indented([f"best: {best}"], "green" if entry.best_checkpoint.path else "yellow")
    sheet.left_out(len(checkpoints) - _MOST_CHECKPOINTS, "earlier")
    rows = []
    for each in checkpoints[-_MOST_CHECKPOINTS:]:
        value = "-" if each["value"] is None else fmt.number(each["value"])
        rows.append([f"step {each['step']}", value, each["path"] + (f" ({each['fate']})" if each["fate"] else "")])
    sheet.rows(rows)


def _remark_row(remark: dict[str, Any]) -> list[str]:
    label = remark.get("rule") or remark.get("level") or remark["kind"].removeprefix("run_")
    text = remark.get("text") or remark.get("path") or remark.get("status") or ""
    first, *rest = fmt.lines(text)
    label += f" (rank {remark['rank']})" if remark["rank"] else ""
    return [f"step {remark['step']}", label, fmt.clip(first, 300) + (" ..." if rest else "")]


def _add_moment(sheet: Sheet, entry: Entry, step: int, moment: dict[str, Any]) -> None:
    whose = "" if moment["ancestor"] is None else f" of its ancestor {moment['ancestor']}"
    superseded = ", superseded" if moment["superseded"] else ""
    sheet.heading(f"{entry.name} at step {step}: attempt {moment['attempt']}{whose}{superseded}")
    steps = moment["steps"]
    if not any(each["step"] == step for each in steps):
        sheet.indented(["Nothing was logged at this very step."])
    rows = [["step", *(f"[{step}]" if each["step"] == step else str(each["step"]) for each in steps)]]
    for name in dict.fromkeys(name for each in steps for name in each["values"]):
        rows.append([name, *(_cell(each, name, is_exact=each["step"] == step) for each in steps)])
    sheet.rows(rows, has_headings=True)
    if moment["events"]:
        sheet.line()
        sheet.rows([_remark_row(each) for each in moment["events"]])
    if lines := moment["output"]:
        sheet.line()
        sheet.indented(["printed at about that time:"], "dim")
        sheet.indented(lines[:_MOST_LINES_AT_A_STEP])
        sheet.left_out(len(lines) - _MOST_LINES_AT_A_STEP, "more lines")


def _cell(logged: dict[str, Any], name: str, *, is_exact: bool) -> str:
    ranks = f" ({logged['ranks'][name]} ranks)" if name in logged["ranks"] else ""
    return ", ".join(map(fmt.exact if is_exact else fmt.number, logged["values"].get(name, ()))) + ranks or "-"
