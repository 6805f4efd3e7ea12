"""Every view agrees with a plain model, whatever the jobs do. helpers/histories.py generates what they do."""

from histories import Histories, search
from hypothesis.stateful import run_state_machine_as_test


def test_every_view_agrees_with_the_model():
    run_state_machine_as_test(Histories, settings=search(30))
