import json
import os
import shutil
from pathlib import Path

import pytest
from support import board_scalars, kinds, of_kind, run_script

import eventbus


@pytest.mark.parametrize("sink", ["jsonl:logs/run.jsonl", "tensorboard:logs"])
def test_a_full_disk_warns_once_and_writing_resumes_when_there_is_room(sink):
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
    assert steps[:10] + steps[-10:] == [*range(1, 11), *range(291, 301)]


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
