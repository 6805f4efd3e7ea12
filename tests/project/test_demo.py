import re
import subprocess
import sys
from pathlib import Path

from support import board_scalars, of_kind, run_in_terminal

import eventbus


def test_the_demo_learns_and_leaves_both_files():
    written = run_in_terminal([sys.executable, "-m", "eventbus", "demo"])

    events = list(eventbus.read_events(*Path("runs").glob("digits-*/attempt-1.jsonl")))
    assert re.search(r"Epoch \d+/12", written)
    assert events[-1].status == "finished"
    assert of_kind(events, "predict_end")[0].metrics["accuracy"] > 0.9
    assert len(board_scalars("runs/digits")["train/loss"]) == events[-1].step == 1800


def test_a_mistaken_sink_is_one_line_and_no_traceback():
    result = subprocess.run(
        [sys.executable, "-m", "eventbus", "demo", "--sinks", "tdqm"], capture_output=True, text=True
    )

    assert result.returncode == 2
    assert result.stderr.startswith("eventbus: unknown sink 'tdqm'. Did you mean 'tqdm'?")
