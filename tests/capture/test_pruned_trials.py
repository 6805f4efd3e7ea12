import optuna
from support import of_kind

import eventbus


def test_a_pruned_trial_is_stopped_with_no_error(bus, recorder):
    class TrialPruned(Exception):
        """Not Optuna's."""

    def objective(trial):
        with eventbus.track(bus=bus, total_steps=5) as run:
            run.step(loss=1.0)
            raise [optuna.TrialPruned, TrialPruned][trial.number]

    study = optuna.create_study()
    study.optimize(objective, 2, catch=TrialPruned)

    assert [trial.state.name for trial in study.trials] == ["PRUNED", "FAIL"]
    ends = of_kind(recorder.events, "run_end")
    assert [(end.status, end.error is None) for end in ends] == [("stopped", True), ("failed", False)]
