"""Files that ee16364 wrote still read the same. tests/data/README.md describes the programs that wrote them."""

import csv
import json
import math
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from support import copy_of_released, kinds, of_kind

import eventbus
from eventbus._cli.main import main


class Run(NamedTuple):
    status: str
    attempts: int
    best: tuple[str, float, int]
    bases: list[int]
    """For each step from 1 on, the base of the attempt whose loss stands."""

    @property
    def losses(self):
        return [(step, base + 1 / step) for step, base in enumerate(self.bases, 1)]


# The runs of each path, best first.
RUNS = {
    "shared.jsonl": [
        Run("finished", 1, ("val/loss", 0.25, 2), [2, 2, 2, 2]),
        Run("finished", 1, ("val/loss", 0.375, 4), [1, 1, 1, 1]),
        Run("failed", 1, ("val/loss", 0.75, 2), [3, 3, 3]),
    ],
    "per-run": [
        Run("finished", 2, ("val/loss", 0.25, 4), [1, 1, 3, 3]),
        Run("finished", 1, ("val/loss", 0.625, 4), [2, 2, 2, 2]),
    ],
    "killed.jsonl": [Run("dead", 1, ("val/loss", 0.125, 5), [1, 1, 1, 1, 1])],
    # The killed attempt's 0.125 at step 5 is not the best, because the resume repeated that step.
    "requeued.jsonl": [Run("finished", 2, ("val/loss", 0.25, 6), [1, 1, 1, 2, 2, 2, 2, 2])],
    "no-id.jsonl": [
        Run("finished", 2, ("val/loss", 0.25, 2), [1, 1, 3, 3, 3, 3]),
        Run("interrupted", 1, ("val/loss", 0.75, 2), [2, 2, 2]),
    ],
    "trainer.jsonl": [Run("finished", 4, ("eval/loss", 0.25, 4), [1, 1, 2, 2, 2, 2])],
    # Its attempts are the placeholder, the training and the failure.
    "launched.jsonl": [Run("failed", 3, ("val/loss", 0.5, 3), [1, 1, 1])],
    "truncated": [Run("finished", 1, ("val/loss", 0.25, 2), [1, 1, 1, 1, 1, 1])],
    "board.jsonl": [
        Run("finished", 2, ("val/loss", 0.25, 6), [1, 1, 3, 3, 3, 3]),
        Run("finished", 1, ("val/loss", 0.75, 6), [2, 2, 2, 2, 2, 2]),
    ],
}


def curves(rows):
    found = {}
    for row in rows:
        if row.get("loss"):
            found.setdefault(row["run"], []).append((int(row["step"]), float(row["loss"])))
    return sorted(found.values())


def values(path, metric):
    return sorted((row["step"], row[metric]) for row in eventbus.read_metrics(path) if metric in row)


@pytest.mark.parametrize("name", RUNS)
def test_the_list_has_each_run_once(name):
    listed = [
        (row["status"], row["step"], row["attempts"], (row["best_metric"], row["best"], row["best_step"]))
        for row in eventbus.read_runs(copy_of_released(name))
    ]

    assert listed == [(run.status, len(run.bases), run.attempts, run.best) for run in RUNS[name]]


@pytest.mark.parametrize("name", RUNS)
def test_the_table_and_the_export_have_every_loss(name):
    path = copy_of_released(name)
    expected = sorted(run.losses for run in RUNS[name])

    assert curves(eventbus.read_metrics(path)) == expected
    assert main(["export", path, "-o", "out.csv"]) == 0
    with open("out.csv", encoding="utf-8", newline="") as file:
        assert curves(csv.DictReader(file)) == expected


@pytest.mark.parametrize(
    ("name", "endings"),
    [
        ("shared.jsonl", ["finished at step 4", "finished at step 4", "failed at step 3"]),
        ("per-run", ["interrupted at step 3", "finished at step 4", "finished at step 4"]),
        ("killed.jsonl", ["unknown at step 5"]),
        ("requeued.jsonl", ["unknown at step 5", "finished at step 8"]),
        ("no-id.jsonl", ["interrupted at step 4", "interrupted at step 3", "finished at step 6"]),
        ("trainer.jsonl", ["interrupted at step 3", "finished at step 6"]),
        ("launched.jsonl", ["finished at step 3", "failed at step 3"]),
        ("truncated", ["finished at step 6"]),
        ("every-kind.jsonl", ["finished at step 4"]),
    ],
)
def test_a_replay_tells_how_each_training_ended(name, endings):
    assert main(["replay", copy_of_released(name), "--sinks", "terminal:told.log"]) == 0

    told = re.findall(r"(\w+ at step \d+)/\d+ after", Path("told.log").read_text(encoding="utf-8"))
    assert sorted(told) == sorted(endings)


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("shared.jsonl", {"config/lr": [0.2, 0.1, 0.3], "error": [None, None, "RuntimeError: out of memory"]}),
        ("per-run", {"id": ["a", "b"], "group": ["rates", "rates"], "tags": ["small,a", "small,b"]}),
        ("requeued.jsonl", {"id": ["requeued-7"], "best_checkpoint": ["checkpoints/2-6.pt"], "error": [None]}),
        ("no-id.jsonl", {"config/lr": [0.1, 0.2], "seconds": [8, 3]}),
        ("trainer.jsonl", {"name": ["sft"], "best_checkpoint": ["output/checkpoint-4"]}),
        ("launched.jsonl", {"name": ["tuned"], "error": ["OSError: the upload failed"]}),
        ("truncated", {"config/lr": [0.1], "config/warmup": [2]}),
        ("every-kind.jsonl", {"name": ["naïve 模型"], "best": [0.75], "config/lr": [0.01], "config/model.depth": [2]}),
    ],
)
def test_labels_settings_and_errors_stay_with_their_run(name, columns):
    rows = eventbus.read_runs(copy_of_released(name))

    assert {column: [row[column] for row in rows] for column in columns} == columns


def test_evaluations_outside_training_join_the_run_at_their_step():
    path = copy_of_released("trainer.jsonl")

    assert values(path, "eval/loss") == [(0, 4), (2, 0.5), (4, 0.25), (6, 0.375)]
    assert values(path, "test/loss") == [(4, 0.125)]
    assert {row["run"] for row in eventbus.read_metrics(path)} == {"sft"}


@pytest.mark.parametrize(("name", "steps"), [("killed.jsonl", []), ("requeued.jsonl", [4, 5, 6, 7, 8])])
def test_a_torn_line_is_named_and_costs_no_other(name, steps, warned):
    events = list(eventbus.read_events(copy_of_released(name)))

    assert [event.step for event in of_kind(events, "step")] == [1, 2, 3, 4, 5, *steps]
    assert ["line 13" in text for text in warned()] == [True]


def test_every_kind_of_event_keeps_every_field(warned):
    path = copy_of_released("every-kind.jsonl")
    written = [json.loads(line) for line in Path(path).read_bytes().splitlines()]
    events = list(eventbus.read_events(path))

    assert (len(set(kinds(events))), warned()) == (21, [])
    for old, event in zip(written, events, strict=True):
        assert_holds(json.loads(event.model_dump_json()), old)


def assert_holds(new, old):
    """A later release may add fields, at any depth."""
    if isinstance(old, dict):
        for name, value in old.items():
            assert_holds(new[name], value)
    else:
        assert new == old


def test_pictures_and_samples_read_as_they_were_given():
    last = {event.kind: event for event in eventbus.read_events(copy_of_released("every-kind.jsonl"))}
    image, matrix, histogram, sample = (last[kind] for kind in ("image", "matrix", "histogram", "sample"))

    assert (image.width, image.height, image.png[:4], image.png[-8:-4]) == (3, 2, b"\x89PNG", b"IEND")
    assert [list(row) for row in matrix.values] == [[3, 1], [pytest.approx(math.nan, nan_ok=True), 4]]
    assert (histogram.low, histogram.high, histogram.nonfinite) == (0, 4, 1)
    assert {index: count for index, count in enumerate(histogram.counts) if count} == {0: 2, 16: 1, 63: 1}
    assert (sample.input, sample.output, sample.expected) == ("2 + 2", "5", "4")


def test_values_that_are_not_finite_reach_the_table_and_the_export(capfd):
    path = copy_of_released("every-kind.jsonl")

    assert [str(loss) for _, loss in values(path, "loss")] == ["1.0", "nan", "inf", "0.25"]
    assert values(path, "floor") == [(4, -math.inf)]
    assert main(["export", path, "--format", "json"]) == 0
    assert [row["loss"] for row in json.loads(capfd.readouterr().out)] == [1, "NaN", "Infinity", 0.25]
