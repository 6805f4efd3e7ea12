"""With default settings, real trainers' resumes, branches and later evaluations go to the right run."""

import pytest
from lightning_modules import Module
from trainers import Net, crash_at, hf_trainer, lightning_trainer, loader

import eventbus

pytestmark = pytest.mark.filterwarnings("ignore")


class HuggingFace:
    """Three epochs of five steps, each with an evaluation and a checkpoint."""

    metric = "eval/loss"

    def __init__(self, rate=0.05, fault=None, folder="out"):
        strategies = {"eval_strategy": "epoch", "save_strategy": "epoch"}
        self.trainer = hf_trainer(Net(fault), output_dir=folder, num_train_epochs=3, learning_rate=rate, **strategies)
        eventbus.attach(self.trainer)

    def fit(self, step=None):
        self.trainer.train(resume_from_checkpoint=step and f"out/checkpoint-{step}")

    def evaluate(self):
        self.trainer.evaluate()

    def test(self):
        self.trainer.evaluate(metric_key_prefix="test")


class Lightning:
    metric = "val/loss"

    def __init__(self, rate=0.05, fault=None, folder="out"):
        from lightning.pytorch.callbacks import ModelCheckpoint

        saver = ModelCheckpoint(folder, "{step}", save_top_k=-1)
        self.trainer = lightning_trainer(max_epochs=3, callbacks=[saver], enable_checkpointing=True)
        self.module = Module(rate, fault=fault)
        eventbus.attach(self.trainer)

    def fit(self, step=None):
        self.trainer.fit(self.module, loader(), loader(4, seed=1), ckpt_path=step and f"out/step={step}.ckpt")

    def evaluate(self):
        self.trainer.validate(self.module, loader(4, seed=1))

    def test(self):
        self.trainer.test(self.module, loader(4, seed=1))


@pytest.fixture(params=[HuggingFace, Lightning])
def job(request):
    return request.param


def values(metric):
    found = {}
    for row in eventbus.read_metrics("runs"):
        if metric in row:
            found.setdefault(row["run"], []).append((row["step"], row[metric]))
    return list(found.values())


def steps(metric):
    return [[step for step, _ in curve] for curve in values(metric)]


def listed(*columns):
    rows = sorted(eventbus.read_runs(), key=lambda row: row["started"])
    return [tuple(row[column] for column in columns) for row in rows]


@pytest.mark.parametrize("evaluations_first", [0, 2])
def test_an_interrupted_run_and_its_resume_are_one_run_with_the_true_best(job, evaluations_first, capfd, warned):
    with pytest.raises(RuntimeError, match="planted"):
        job(fault=crash_at(13)).fit()
    ((_, (_, undone)),) = values(job.metric)
    resumed = job(fault=lambda call: -1)  # it climbs, so the best that stands is from before the resume
    for _ in range(evaluations_first):
        resumed.evaluate()
    capfd.readouterr()
    resumed.fit(5)

    (results,) = values(job.metric)
    assert sorted(step for step, _ in results) == [*[0] * evaluations_first, 5, 10, 15]
    assert steps("loss") == [list(range(1, 16))]
    assert listed("status", "best", "best_step") == [("finished", dict(results)[5], 5)]
    assert undone < dict(results)[5]
    assert capfd.readouterr().out.rpartition("  best ")[2].partition(",")[0].endswith(" at step 5")
    assert warned() == []


def test_three_resumes_from_a_finished_runs_earlier_checkpoint_are_three_branches(job, warned):
    job().fit()
    ((parent, best),), (whole,) = listed("id", "best"), values("loss")
    for number in range(3):
        job(folder=f"branch-{number}").fit(5)

    assert listed("status", "step", "parent", "parent_step") == [
        ("finished", 15, None, None),
        *[("finished", 15, parent, 5)] * 3,
    ]
    assert (values("loss")[0], listed("best")[0], warned()) == (whole, (best,), [])
    assert steps("loss")[1:] == [list(range(6, 16))] * 3


def test_a_test_after_the_fit_joins_its_run_and_changes_nothing_else(job, warned):
    (first := job()).fit()
    job(folder="other").fit()
    before = listed("id", "status", "step", "best", "seconds")
    first.test()

    assert (listed("id", "status", "step", "best", "seconds"), listed("attempts")) == (before, [(2,), (1,)])
    assert (steps("test/loss"), warned()) == ([[15]], [])


def test_keras_evaluates_as_part_of_the_run_that_it_has_fitted(warned):
    import keras
    import numpy as np

    x = np.arange(10, dtype="float32")[:, None]
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.001), "mse")
    eventbus.attach(model)
    history = model.fit(x, x, batch_size=2, epochs=2, validation_data=(x, x)).history
    result = model.evaluate(x, 2 * x)

    assert listed("status", "step", "attempts") == [("finished", 10, 2)]
    assert listed("best", "last/test/loss") == [pytest.approx((min(history["val_loss"]), result))]
    assert warned() == []
