"""The histories of core/test_histories.py, with real processes, SIGKILL and TensorBoard."""

from pathlib import Path

from histories import Histories, search
from hypothesis.stateful import run_state_machine_as_test
from simulated_job import JobInProcess
from support import board_scalars

from eventbus._cli.main import main


class HistoriesOfProcesses(Histories):
    job_type = JobInProcess

    def hide_the_killed(self):
        pass

    def check_warnings(self, texts):
        assert texts == []  # the jobs' own are in their processes

    def check_the_end(self):
        super().check_the_end()
        assert main(["replay", "runs", "--sinks", "tensorboard:replayed"]) == 0
        kept = [run.kept() for run in self.world.runs]
        losses = [[(step, value) for step, name, value in each if name == "loss"] for each in kept]
        # TensorBoard hides by step alone, as docs/sinks.md says.
        added_before_a_start = [
            value for each in self.world.attempts for value in each.values if value.step <= each.start
        ]
        for root in (Path("board"), Path("replayed")):
            boards = [board_scalars(folder) for folder in (root, *root.glob("run-*"))]
            assert _in_order(board.get("train/loss", []) for board in boards) == _in_order(losses)
            # What an attempt reports before its first step may be set aside, but nothing superseded may stay.
            others = {point for board in boards for tag in ("val/loss", "train/late") for point in board.get(tag, [])}
            assert others <= {(step, value) for each in (*kept, added_before_a_start) for step, _, value in each}


def _in_order(curves):
    return sorted(sorted(each) for each in curves if each)


def test_every_view_and_tensorboard_agree_with_the_model():
    run_state_machine_as_test(HistoriesOfProcesses, settings=search(12))
