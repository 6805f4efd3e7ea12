"""`eventbus run --read`, for programs that only print."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
from launching import RUNS, column, events, run, table

import eventbus
from eventbus._heard.patterns import Pattern


@pytest.mark.parametrize(
    ("pattern", "line", "values"),
    [
        ("iter {step}: loss {loss}", "[0] iter 12: loss 0.125, 3 ms", {"step": 12, "loss": 0.125}),
        ("iter {step:5d}: loss {loss:.4f}", "iter    1,200: loss -1.5e-05.", {"step": 1200, "loss": -1.5e-5}),
        ("{step},{loss},{val/loss}", "1,2,3", {"step": 1, "loss": 2, "val/loss": 3}),
        ("{step},{loss},{val/loss}", "1,200,300", {"step": 1, "loss": 200, "val/loss": 300}),
        ("epoch {}/{} acc={acc:%}", "epoch 1/9 acc=50%", {"acc": 0.5}),
        ("{{'loss': {loss}", "{'loss': inf}", {"loss": math.inf}),
        ("loss {loss}", "loss information follows", {}),
        ("loss {loss}", "val_loss 3", {}),
        ("loss {loss}", "val loss 3", {}),
        ("loss {loss}", "train loss 2, val loss 3", {"loss": 2}),
        ("loss {loss}", "val loss 3, loss 2", {"loss": 2}),
        ("loss {val_loss}", "val loss 3", {"val_loss": 3}),
    ],
)
def test_a_pattern_finds_its_numbers(pattern, line, values):
    assert Pattern(pattern).values_in(line) == values


@pytest.mark.parametrize("pattern", ["loss {loss", "iter {step}", "{a} {a}", "{a:zz}"])
def test_a_bad_pattern_is_refused_before_the_command_starts(pattern):
    code, _, errors = run("open('started', 'w')", "--read", pattern)

    assert (code, errors.startswith(f"eventbus: --read {pattern!r}"), os.listdir()) == (2, True, ["train.py"])


PRINTS = """
    for step in $(seq $2 $3); do echo "iter $step: loss $((step * $1))"; done
    echo "val loss $1" >&2
    exit $4
"""
PATTERNS = "--read", "iter {step}: loss {loss}", "--read", "val loss {val_loss}"


def test_a_shell_script_gives_a_table_with_its_setting_its_code_and_its_end():
    Path("job.sh").write_text("set -- $2 1 300 $(($2 - 2))" + PRINTS)
    subprocess.run(
        "git init -q && git add job.sh && git -c user.name=a -c user.email=a@b commit -qm a", shell=True, check=True
    )
    Path("job.sh").write_text(Path("job.sh").read_text() + "# changed\n")
    for rate in (2, 3):
        assert run("", *PATTERNS, command=["sh", "job.sh", "--rate", str(rate)])[0] == rate - 2

    columns = "name", "config/rate", "status", "step", "last/loss", "best"
    assert table(*columns) == [("job", 2, "finished", 300, 600, 2), ("job", 3, "failed", 300, 900, 3)]
    assert (len(events("step")), events("run_start")[0].origin.command) == (600, ("sh", "job.sh", "--rate", "2"))
    assert "iter 300: loss 900" in events("run_end")[1].error.traceback
    folder = next(RUNS.iterdir())
    assert "+# changed" in (folder / "attempt-1.diff").read_text()
    assert (folder / "attempt-1.script.txt").read_text() == Path("job.sh").read_text()
    assert not (folder / "attempt-1.packages.txt").exists()


def test_a_requeue_of_a_program_that_prints_is_one_run():
    Path("job.sh").write_text(PRINTS)
    for words in (["1", "1", "5", "1"], ["2", "4", "6", "0"]):
        run("", "--id", "a", *PATTERNS, command=["sh", "job.sh", *words])

    assert table("status", "attempts") == [("finished", 2)]
    assert column("loss") == {1: 1, 2: 2, 3: 3, 4: 8, 5: 10, 6: 12}


def test_a_step_has_the_time_of_its_line_and_a_pattern_that_finds_nothing_says_so():
    source = "import time\nfor step in range(5): print('at', step, time.time()), time.sleep(0.2)"
    assert "no printed line matched --read 'loss {loss}'" in run(source, "--read", "loss {loss}")[2]
    run(source, "--read", "at {step} {printed_at}")

    steps = events("step")
    assert len({each.time for each in steps}) == 4
    assert all(each.time >= each.metrics["printed_at"] for each in steps)


def test_each_state_of_a_bar_is_read_once():
    source = """
        from tqdm import tqdm
        with tqdm(total=4, mininterval=0) as bar:
            for step in range(1, 5):
                bar.set_postfix(loss=step * 2, refresh=False), bar.update(), bar.refresh()
    """
    run(source, "--read", "{step}/4 [{}loss={loss}]")

    found = [(each["step"], each["loss"]) for each in eventbus.read_metrics(RUNS) if "loss" in each]
    assert found == [(1, 2), (2, 4), (3, 6), (4, 8)]


@pytest.mark.parametrize(
    ("program", "status"),
    [("pass", "finished"), ("1 / 0", "failed"), ("os.kill(os.getpid(), 9)", "unknown"), (None, "unknown")],
)
def test_tees_exit_code_finishes_no_run(program, status):
    command = f"{sys.executable} train.py" if program else "echo loss 1"
    source = f"import os, time\nprint('loss 1'), time.sleep(2)\n{program}"
    run(source, "--read", "loss {loss}", command=["sh", "-c", f"{command} | tee log"])

    assert table("status", "last/loss") == [(status, 1)]
