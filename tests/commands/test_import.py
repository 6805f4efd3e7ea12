"""`eventbus import`, on what the real writers leave."""

import json
import shutil
from pathlib import Path

import pytest
from launching import column, events, run, table
from support import ROOT
from tensorboardX import SummaryWriter

import eventbus
from eventbus._cli.main import main

TENSORFLOW = ROOT / "tests/data/tensorflow"


@pytest.fixture
def imported(capsys):
    def call(*words, code=0):
        assert main(["import", *map(str, words)]) == code
        printed = capsys.readouterr()
        return (printed.out + printed.err).splitlines()

    return call


def write(folder, steps, base=0, suffix="", **more):
    """Returns the file."""
    before = set(Path(folder).glob("*"))
    with SummaryWriter(folder, filename_suffix=suffix, **more) as writer:
        for step in steps:
            writer.add_scalar("loss", base + step, step, walltime=1e9 + base + step)
    (file,) = set(Path(folder).glob("*")) - before
    return file


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path(folder).rglob("*")}


def test_tensorflows_three_kinds_of_folder(imported):
    before = contents(TENSORFLOW)

    assert imported(TENSORFLOW) == [
        "tensorflow/keras: imported, 9 values; left out 3 of Keras's repeats of a result by iteration",
        "tensorflow/v1: imported, 3 values",
        "tensorflow/v2: imported, 6 values; left out 3 images, histograms, texts or the like",
        "Imported 3 runs into runs.",
    ]
    runs = {each["name"].removeprefix("tensorflow/"): each for each in eventbus.read_runs()}
    assert {name: (each["status"], each["step"], each["last/loss"]) for name, each in runs.items()} == {
        "v1": ("unknown", 3, 0.75),
        "v2": ("unknown", 3, 0.75),
        "keras": ("unknown", 2, 0.17279113829135895),
    }
    assert (runs["keras"]["best"], column("val/accuracy")) == (0.15623952448368073, {1: 0.125, 2: 0.25, 3: 0.375})
    assert [repr(runs["v2"][f"config/{name}"]) for name in ("lr", "units", "bias")] == ["0.5", "8", "True"]
    assert contents(TENSORFLOW) == before


def test_a_run_has_its_own_times_and_nothing_of_the_importing_process(imported, monkeypatch):
    write("tb/a", [1, 2, 3])
    variables = {"EVENTBUS_ID": "mine", "EVENTBUS_SINKS": "jsonl:copy.jsonl", "RANK": "1", "WORLD_SIZE": "2"}
    for name, value in {**variables, "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    imported("tb", "--group", "old", "--tags", "x", "--monitor", "loss", "--mode", "max")

    start, *rest = events()
    assert [(each.kind, each.time - 1e9) for each in rest] == [("step", 1), ("step", 2), ("step", 3), ("run_end", 3)]
    assert (start.time, start.host, start.pid, start.rank, start.world_size) == (1e9 + 1, "", None, 0, 1)
    assert start.origin == eventbus.events.Origin(source=f"tensorboard:{Path.cwd()}/tb/a")
    assert table("name", "group", "tags", "best", "config/log_dir") == [("tb/a", "old", "x", 3, "tb/a")]
    assert sorted(each.name for each in Path("runs").glob("*/[!.]*")) == ["attempt-1.jsonl", "attempt-1.summary.json"]
    assert (start.id != "mine", Path("copy.jsonl").exists()) == (True, False)


def test_a_repeat_picks_up_the_rest_of_a_file_that_was_being_written(imported):
    whole = (file := write("runs/a", [1, 2, 3])).read_bytes()
    file.write_bytes(whole[:-5])

    assert imported("runs")[0] == "runs/a: imported, 2 values; left out 37 unreadable bytes at the end of a file"
    ids, before = table("id"), contents("runs")
    assert (imported("runs")[0], contents("runs")) == ("runs/a: unchanged", before)
    file.write_bytes(whole)
    assert imported("runs/a", "runs")[0] == "runs/a: updated, 3 values"
    assert (table("id"), column("loss")) == (ids, {1: 1, 2: 2, 3: 3})


def test_a_damaged_record_gives_no_value(imported):
    data = bytearray((file := write("tb", [1, 2, 3])).read_bytes())
    data[-47] ^= 1
    file.write_bytes(data)

    assert (imported("tb")[0], column("loss")) == ("tb: imported, 2 values; left out 1 damaged records", {1: 1, 3: 3})


@pytest.mark.parametrize(("purge_step", "first"), [(None, 3), (3, 3), (3, 6)])
def test_a_requeue_is_one_run_and_supersedes_what_it_repeats(imported, purge_step, first):
    write("tb", range(1, 6))
    imported("tb")
    write("tb", range(first, 8), base=1000, suffix=".again", purge_step=purge_step)
    imported("tb")

    assert table("status", "step", "attempts") == [("unknown", 7, 2)]
    assert column("loss") == {1: 1, 2: 2} | {step: 1000 + step for step in range(first, 8)}


def test_a_repeat_never_loses_what_the_record_has(imported):
    first, _ = write("tb", [1, 2]), write("tb", [3], suffix=".again")
    imported("tb")
    first.unlink()
    assert "left out, as it has lost values" in imported("tb")[0]

    shutil.rmtree("tb")
    write("tb", [1], base=50, suffix=".new")
    imported("tb")
    assert table("step", "last/loss") == [(3, 3), (1, 51)]

    with eventbus.track("tb", sinks=[], id=table("id")[1][0], start_step=1) as resumed:
        resumed.step(loss=9)
    write("tb", [2], base=50, suffix=".newer")
    assert "left out, as a job has added to its import" in imported("tb")[0]


def test_one_split_stands_for_its_whole_run(imported):
    write("tb/train", [1]), write("tb/val", [1], base=1), write("tb/other", [1])
    imported("tb/val")

    assert table("name", "last/loss", "best") == [("tb", 1, 2)]


def test_lightnings_and_hugging_faces_settings(imported):
    from lightning.pytorch.loggers import TensorBoardLogger

    logger = TensorBoardLogger(".")
    logger.log_hyperparams({"model": {"depth": 2}, "api_key": "abcdefgh12345678"})
    logger.log_metrics({"val_loss": 2.0}, 5)
    logger.finalize("success")
    with SummaryWriter("hf") as writer:
        writer.add_text("args", json.dumps({"learning_rate": 0.5}))
        writer.add_scalar("eval/loss", 3, 10)
    imported(".")

    assert table("name", "config/model.depth", "config/api_key", "config/learning_rate", "best", "last/hp_metric") == [
        ("lightning_logs/version_0", 2, "***", None, 2, None),
        ("hf", None, None, 0.5, 3, None),
    ]


def test_runs_that_are_recorded_already_are_left_out(imported):
    with eventbus.track("own", sinks=["tensorboard:runs/board"]) as own:
        own.step(loss=1)
    run("""
        import sys; sys.modules["torch"] = None
        from tensorboardX import SummaryWriter
        with SummaryWriter("runs/heard") as writer:
            writer.add_scalar("loss", 1, 1)
    """)
    SummaryWriter("runs/empty").close()

    assert imported("runs") == [
        "runs/board: left out, as eventbus wrote it, from a run that has its own record",
        "runs/empty: left out, as it has no scalars",
        "runs/heard: left out, as `eventbus run` has recorded it",
        "Imported 0 runs into runs.",
    ]


def test_a_path_with_no_event_files_is_a_mistake(imported):
    Path("nothing").mkdir()
    write("tb", [1])

    assert imported("tb", "nothing", code=2)[0].startswith("eventbus: nothing has no TensorBoard event files")
    assert imported("absent", code=2) == ["eventbus: absent: No such file or directory"]
    assert not Path("runs").exists()


def test_a_loop_that_gives_no_steps_is_counted(imported):
    with SummaryWriter("tb") as writer:
        for value in (5, 6, 7):
            writer.add_scalar("loss", value)
    imported("tb")

    assert column("loss") == {1: 5, 2: 6, 3: 7}
