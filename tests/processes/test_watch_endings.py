"""How `watch` ends on a file whose runs are over."""

import os
from pathlib import Path

import pytest
from attempts import released
from support import FORMAT_1

from eventbus import events as ev
from eventbus._cli.main import main
from eventbus._record.writing import encode


@pytest.mark.parametrize(("crashed", "code"), [("a", 1), ("b", 1), ("c", 1), (None, 0)])
def test_a_crash_among_jobs_that_ran_side_by_side_is_watchs_exit_code(crashed, code, capfd):
    a, b, c = (released(run, 0, 1, 1_800_100_000, "failed" if run == crashed else "finished") for run in "abc")
    Path("run.jsonl").write_bytes(FORMAT_1.read_bytes() + encode([a[0], b[0], *a[1:], *b[1:], *c]))
    os.utime("run.jsonl", (0, 0))  # or watch waits a moment for a next run

    assert main(["watch", "run.jsonl"]) == code
    assert capfd.readouterr().out.count(" at step 1 after") == 3


def test_a_message_after_the_end_in_a_released_file_is_no_death(capfd):
    Path("run.jsonl").write_bytes(encode([*released("a", 0, 1, 100), ev.Message(run="a", text="late")]))

    assert main(["replay", "run.jsonl"]) == main(["watch", "run.jsonl"]) == 0
    assert "unknown" not in capfd.readouterr().out
