import json
import os
import re
import shutil
from pathlib import Path

import pytest
from support import board_scalars, kinds, load_board, of_kind, run_script

import eventbus
from eventbus._bus.registry import find_factory


@pytest.mark.parametrize("sink", ["jsonl:logs/run.jsonl", "tensorboard:logs"])
def test_a_disk_that_is_full_for_a_while_warns_once_and_loses_nothing(sink):
    result = run_script(f"""
        import resource, eventbus
        with eventbus.track(sinks={sink!r}) as run:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, -1))
            for step in range(1, 301):
                if step == 291:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
                run.step(loss=step)
                if step % 10 == 0:
                    run.bus.flush()
    """)

    assert result.returncode == 0
    assert len(result.stderr.splitlines()) == 1
    assert "File too large" in result.stderr
    if sink.startswith("jsonl"):
        steps = [json.loads(line)["step"] for line in Path("logs/run.jsonl").read_text().splitlines()][1:-1]
    else:
        steps = [step for step, _ in board_scalars("logs")["train/loss"]]
    assert steps == list(range(1, 301))


@pytest.mark.parametrize("sink", ["jsonl:logs/run.jsonl", "tensorboard:logs"])
def test_a_removed_folder_warns_once_and_the_rest_of_the_run_is_kept(sink, warned):
    with eventbus.track(sinks=sink) as run:
        run.bus.flush()
        shutil.rmtree("logs")
        for _ in range(3):
            run.step(loss=1)
            run.bus.flush()

    assert len(warned()) == 1
    if sink.startswith("jsonl"):
        assert kinds(eventbus.read_events("logs/run.jsonl")) == ["run_start", "step", "step", "step", "run_end"]
    else:
        assert len(board_scalars("logs")["train/loss"]) == 3


def test_the_file_holds_exactly_what_the_bus_carried(recorder):
    with eventbus.track("naïve\udcff", sinks=["jsonl:run.jsonl", recorder], config={"a": [1, None]}) as run:
        for _ in run.epochs(1):
            for _ in run.batches([1]):
                run.step({"lo\udcffss\u2028": 1 / 3})
            run.evaluated("val", loss=1)
        run.sample("a\nb", "c")

    assert list(eventbus.read_events("run.jsonl")) == recorder.events
    assert json.loads(Path("run.jsonl").read_bytes().split(b"\n")[0])["format"] == 1


def test_unknown_kinds_and_fields_are_skipped_with_their_line(warned):
    lines = [
        {"kind": "run_start", "format": 1},
        {"kind": "hologram"},
        {"kind": "step", "step": 1, "flavour": 3, "totals": {"steps": 5, "laps": 2}},
        {"kind": "step", "step": "many"},
    ]
    Path("run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    assert [(e.step, e.totals.steps) for e in of_kind(eventbus.read_events("run.jsonl"), "step")] == [(1, 5)]
    assert [text.split(":")[1] for text in warned()] == [f" run.jsonl, line {n}" for n in (2, 3, 3, 4)]


def test_a_name_cannot_lead_out_of_the_runs_folder_nor_can_chdir(tmp_path):
    with eventbus.track("../up", sinks=["jsonl", "tensorboard"]):
        os.mkdir("elsewhere")
        os.chdir("elsewhere")

    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["_up", "_up.jsonl"]


@pytest.mark.parametrize("sink", ["jsonl:logs/run.jsonl", "tensorboard:logs"])
def test_a_disk_that_stays_full_for_too_long_leaves_a_gap_that_the_file_counts(sink):
    result = run_script(f"""
        import resource, eventbus
        from eventbus._bus import backlog
        backlog.CAPACITY_BYTES = 2**22
        with eventbus.track(sinks={sink!r}) as run:
            run.bus.flush()
            resource.setrlimit(resource.RLIMIT_FSIZE, (10, -1))
            for step in range(1, 20_001):
                run.step(loss=step)
                if step == 9000:
                    run.evaluated("val", loss=1)
            assert not run.bus.flush()
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    """)

    if sink.startswith("jsonl"):
        events = list(eventbus.read_events("logs/run.jsonl"))
        steps, results = len(of_kind(events, "step")), len(of_kind(events, "eval_end"))
        notes = [event.text for event in of_kind(events, "message")]
    else:
        steps, results = (len(board_scalars("logs")[tag]) for tag in ("train/loss", "val/loss"))
        notes = [each.tensor_proto.string_val[0].decode() for each in load_board("logs").Tensors("messages")]
    told = sum(int(count.replace(",", "")) for note in notes for count in re.findall(r"([\d,]+) events were", note))
    assert (told, results, steps < 20_000) == (20_000 - steps, 1, True)
    assert f"missed {told:,} events" in result.stderr


def test_a_kill_just_after_a_checkpoint_leaves_no_hole():
    run_script("""
        import os, eventbus
        run = eventbus.track(sinks=["jsonl:run.jsonl", "tensorboard:board"])
        for _ in range(50):
            run.step(loss=1)
        run.evaluated("val", loss=1)
        run.checkpoint_saved("last.pt")
        os.kill(os.getpid(), 9)
    """)

    assert kinds(eventbus.read_events("run.jsonl")) == ["run_start", *["step"] * 50, "eval_end", "checkpoint"]
    assert {tag: len(points) for tag, points in board_scalars("board").items()} == {"train/loss": 50, "val/loss": 1}


def test_a_truncated_file_gets_each_start_again_even_if_another_job_has_filled_it():
    runs = [eventbus.track(name, sinks="jsonl:run.jsonl") for name in "ab"]
    runs[1].update_config({"lr": 3})
    for run in runs:
        run.bus.flush()
    os.truncate("run.jsonl", 0)
    for run in runs:
        for _ in range(100):
            run.step(loss=1)
        run.finish()

    assert {row["run"] for row in eventbus.read_metrics("run.jsonl")} == {"a", "b"}
    assert of_kind(eventbus.read_events("run.jsonl"), "config_update")[0].config == {"lr": 3}


def test_a_line_that_a_killed_job_left_torn_costs_another_job_nothing():
    with eventbus.track(sinks="jsonl:run.jsonl") as run:
        run.bus.flush()
        with open("run.jsonl", "a") as file:
            file.write('{"kind":"step","ru')
        run.step(loss=1)

    assert kinds(eventbus.read_events("run.jsonl")) == ["run_start", "step", "run_end"]


def test_a_disk_that_is_full_at_the_start_costs_no_second_folder_or_file():
    run_script("""
        import resource, eventbus
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))
        with eventbus.track("job", sinks=["jsonl:each/", "tensorboard:board"], id="a") as run:
            for _ in range(3):
                run.step(loss=1)
                run.bus.flush()
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    """)

    assert (os.listdir("each"), len(os.listdir("board"))) == (["job-a.jsonl"], 1)
    assert len(eventbus.read_metrics("each/job-a.jsonl")) == len(board_scalars("board")["train/loss"]) == 3


def test_a_built_in_sink_can_be_wrapped_by_one_that_sees_events():
    class EverySecondStep(find_factory("tensorboard")):
        def write(self, events, state):
            super().write([each for each in events if each.kind != "step" or each.step % 2], state)

    with eventbus.track(sinks=[EverySecondStep("board")]) as run:
        for _ in range(4):
            run.step(loss=1)

    assert board_scalars("board") == {"train/loss": [(1, 1), (3, 1)]}
