"""What `read_metrics` gives, as pandas takes it."""

import pandas
from support import FORMAT_1

import eventbus


def test_the_table_has_a_row_a_step_and_a_resume_replaces_steps():
    frame = pandas.DataFrame(eventbus.read_metrics(FORMAT_1))

    assert list(frame.columns[:5]) == ["run", "step", "epoch", "time", "loss"]
    assert (list(frame.step), set(frame.run)) == ([1, 2, 3, 4, 5, 6], {"naïve"})
    assert list(frame.loss) == [1, 1 / 2, 1 / 3, 2 / 4, 2 / 5, 2 / 6]
    assert (list(frame["val/accuracy"].dropna()), frame["test/accuracy"].iloc[-1]) == ([0.25, 0.5], 0.75)
