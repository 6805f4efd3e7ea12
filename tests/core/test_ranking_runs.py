"""Which run, seed and checkpoint the list calls best."""

import json
import math
import os
import time
from pathlib import Path

import pytest
from recorded import Job
from support import saved

import eventbus
from eventbus import events as ev
from eventbus._browse.listing import Listing
from eventbus._cli.main import main
from eventbus._state.direction import mode_by_name


@pytest.fixture
def listed(capfd):
    def table(*flags):
        assert main(["runs", *flags]) == 0
        return capfd.readouterr().out

    return table


def starred(table):
    return [line.split()[1] for line in table.splitlines() if line.startswith("*")]


def rows_of(listed, *flags):
    return json.loads(listed(*flags, "--format", "json"))


@pytest.mark.parametrize(
    ("names", "mode"),
    [
        (
            "val/MulticlassAccuracy BinaryAUROC valAcc meanIoU mAP50 val_mIoU eval_rougeL rouge2 pass@1 top5",
            "max",
        ),
        ("jaccard kappa auprc elbo log_likelihood bertscore pearsonr rollout/ep_rew_mean exact_match ndcg@10", "max"),
        ("val_loss Loss/val dice_loss loss/iou top1_error MeanSquaredError RMSE ppl CrossEntropy WER val/fid", "min"),
        ("val/F1Score eval/mean_score score", "max"),
        ("accuracy_drop val/1-acc one_minus_acc loss_reduction z_score anomaly_score", None),
        ("neg_log_likelihood negative_elbo", "min"),
        (
            "wer_score depth_map_rmse reward_std temperature loss_scale negative_recall error_detection_f1 mapping 7",
            None,
        ),
    ],
)
def test_a_name_decides_the_direction_only_if_its_words_do(names, mode):
    assert {name: mode_by_name(name) for name in names.split()} == dict.fromkeys(names.split(), mode)


def test_an_unknown_direction_gives_no_best_and_one_message_and_can_be_chosen_afterwards(listed, warned, recorder):
    for name, values in {"a": (3, 1), "b": (2, 4)}.items():
        with eventbus.track(name, monitor="val/odd_quantity", sinks=[recorder]) as run:
            for value in values:
                run.step(loss=1)
                run.evaluated("val", odd_quantity=value)

    assert warned() == ['eventbus: there is no best until mode="min" or "max" says which val/odd_quantity is better']
    assert (recorder.state.best, [row["best"] for row in eventbus.read_runs()], starred(listed())) == (
        None,
        [None] * 2,
        [],
    )
    assert [(row["name"], row["best"]) for row in rows_of(listed, "--mode", "max")] == [("b", 4), ("a", 3)]
    assert starred(listed("--mode", "min")) == ["a"]


def test_each_criterion_has_its_own_ranking_and_monitor_gives_them_one(listed, capfd):
    for number in range(3):
        Job(f"lm{number}", monitor="val/loss").steps([1]).result(loss=3 + number).end()
    for name, accuracy, loss in (("poor", 0.7, 0.1), ("good", 0.9, 0.2)):
        Job(name, monitor="val/accuracy", mode="max").steps([1]).result(accuracy=accuracy, loss=loss).end()
    for number in range(2):
        Job(f"unevaluated{number}").steps([number / 100]).end()

    assert starred(listed()) == ["lm0", "good"]
    assert starred(listed("--where", "name!=lm0")) == ["lm1", "good"]
    assert starred(listed("--monitor", "val_loss")) == ["poor"]
    assert starred(listed("--name", "uneval*")) == ["unevaluated0"]
    assert main(["runs", "--monitor", "val/acuracy"]) == 2
    assert "Did you mean 'val/accuracy'" in capfd.readouterr().err


@pytest.mark.parametrize(("result", "winner"), [("mean_reward", ["learns"]), ("accuracy", ["learns"]), ("mystery", [])])
def test_a_training_loss_never_ranks_runs_that_have_a_result(listed, result, winner):
    Job("learns").steps([90]).result("eval", **{result: 500}).end()
    Job("idles").steps([30]).result("eval", **{result: 20}).end()

    assert starred(listed()) == winner
    assert starred(listed("--mode", "min")) == ["idles"]


def test_a_mean_counts_each_seed_that_ended_well_once(listed):
    def seed(number, result, status="finished", loss=1, began=1000, **more):
        config = {"seed": number, "decay": 0, "device": f"cuda:{number}", "out_dir": f"o{began}{number}", **more}
        job = Job("net", config=config, monitor="val/acc", mode="max", began=began)
        job.steps([1]).result(acc=result).steps([loss]).end(status)

    seed(1, 0.1)
    seed(1, 0.8, began=2000)
    seed(2, 0.9, "stopped", decay=0.0)
    seed(3, 0.2, "failed")
    seed(4, 0.3, loss=math.nan)
    seed(5, math.nan)
    seed(1, 0.5, decay=0.1)

    best, other = rows_of(listed, "--seeds")
    assert (best["runs"], best["counted"], best["mean/best"]) == (6, 2, pytest.approx(0.85))
    assert best["status"] == "1 stopped, 1 finished, 2 diverged, 1 failed, 1 repeated"
    assert (other["config/decay"], other["mean/best"], "config/device" in other) == (0.1, 0.5, False)


def test_runs_that_do_not_say_their_seed_each_count(listed):
    for result in (1, 2, 6):
        Job("net", config={"seed": None}).steps([1]).result(loss=result).end()

    assert [(row["counted"], row["mean/best"]) for row in rows_of(listed, "--seeds")] == [(3, 3)]


def train(name, path_of, losses=(0.5, 0.1, 0.9)):
    with eventbus.track(name, sinks=[]) as run:
        for step, loss in enumerate(losses, 1):
            run.step(loss=loss)
            run.evaluated("val", loss=loss, accuracy=1 - loss / 2)
            if path := path_of(step):
                run.checkpoint_saved(saved(path))


def best_checkpoints():
    return {row["name"]: row["best_checkpoint"] for row in eventbus.read_runs()}


def test_a_checkpoint_that_is_gone_is_not_the_best_and_no_worse_one_stands_in(listed):
    train("kept", lambda step: f"kept{step}.pt")
    train("unsaved", lambda step: step != 2 and f"unsaved{step}.pt")
    train("last", lambda step: "last.pt")
    train("rotated", lambda step: f"rotated{step}.pt")
    train("first", lambda step: step < 3 and "best.pt")
    train("second", lambda step: step < 3 and "best.pt")
    train("edited", lambda step: f"edited{step}.pt")
    os.unlink("rotated2.pt")
    os.utime("edited2.pt", (time.time() + 3600,) * 2)

    gone = dict.fromkeys(["last", "rotated", "first", "edited"])
    assert best_checkpoints() == {"kept": "kept2.pt", "unsaved": "unsaved1.pt", "second": "best.pt", **gone}
    assert (listed().count("(overwritten)"), listed().count("(not found)")) == (3, 1)
    assert (listed().count("(scored"), listed().count("unsaved1.pt (scored 0.5000)")) == (1, 1)
    assert eventbus.read_runs("first")[0]["best_checkpoint"] is None


def test_a_checkpoint_is_found_from_another_folder_and_trusted_out_of_sight(monkeypatch):
    Path("inner").mkdir()
    monkeypatch.setenv("EVENTBUS_DIR", os.path.abspath("runs"))
    train("plain", lambda step: f"{step}.pt")
    train("moves", lambda step: (step == 1 and os.chdir("inner")) or f"{step}.pt")
    job = Job("far", "../runs/far.jsonl", origin=ev.Origin(folder="/no/such/place"))
    job.steps([1]).result(loss=1).add(ev.Checkpoint, path="far.pt").end()

    assert best_checkpoints() == {"plain": "2.pt", "moves": os.path.abspath("2.pt"), "far": "far.pt"}


def test_a_checkpoint_is_followed_through_a_link_and_a_move_of_the_project(listed):
    Path("project/saved").mkdir(parents=True)
    os.chdir("project")
    Path("link").symlink_to("saved")
    train("linked", lambda step: {2: "saved/linked.pt", 3: "link/linked.pt"}.get(step))
    train("kept", lambda step: f"saved/kept{step}.pt")
    train("deleted", lambda step: f"saved/deleted{step}.pt")
    os.chdir("..")
    os.rename("project", "moved")
    os.chdir("moved")
    os.unlink("saved/deleted2.pt")

    assert best_checkpoints() == {"linked": None, "kept": "saved/kept2.pt", "deleted": None}


def test_a_checkpoint_folder_is_one_place_however_it_is_spelt():
    Path("out/inner").mkdir(parents=True)
    spellings = ["out", "out/", "./out/inner/..", os.path.abspath("out"), ".", ".."]
    for number, path in enumerate(spellings):
        folder = os.path.abspath({".": "out", "..": "out/inner"}.get(path, "."))
        job = Job(f"job{number}", f"runs/{number}.jsonl", origin=ev.Origin(folder=folder))
        job.steps([1]).result(loss=1).add(ev.Checkpoint, path=path).end()

    assert {save.place for entry in Listing([]).refresh() for save in entry.saves} == {os.path.realpath("out")}


def test_only_a_folder_for_output_is_no_setting_and_a_branch_is_no_seed(listed):
    for number, (output, base) in enumerate([("softmax", "m/7b"), ("sigmoid", "m/7b"), ("softmax", "m/70b")] * 2):
        config = {"seed": number, "output": output, "checkpoint_dir": base, "where_dir": f"at/{number * 77}x"}
        Job("net", config=config).steps([1]).add(ev.Checkpoint, path=f"at/{number * 77}x/last.pt").end()
    trunk = Job("tree", id="a").steps([2, 1]).end()
    Job("tree", id="b", step=1, began=trunk.time + 9, parent="a", parent_attempt=trunk.run, first_attempt="b").steps(
        [1]
    ).end()

    statuses = sorted(row["status"] for row in rows_of(listed, "--seeds"))
    assert statuses == ["1 finished, 1 repeated", "2 finished", "2 finished", "2 finished"]


@pytest.mark.parametrize("condition", ["lr=0.1,seed=1", "lr=>0.1"])
def test_two_conditions_in_one_are_refused(condition, capfd):
    Job("job", config={"lr": 0.1, "seed": 2}).end()

    assert (main(["runs", "--where", condition]), "one condition at a time" in capfd.readouterr().err) == (2, True)


def test_the_values_at_the_best_are_of_one_evaluation(listed):
    Job("job", monitor="val/acc", mode="max").steps([1]).result(acc=0.9, f1=0.1).result(acc=0.2, f1=0.8).end()

    assert rows_of(listed, "--at-best")[0]["at_best/val/f1"] == 0.1


def test_the_best_of_many_checkpoints_is_not_forgotten():
    job = Job("job")
    for step in range(1, 601):
        job.steps([1]).result(loss=abs(step - 7)).add(ev.Checkpoint, path=f"{step}.pt")

    assert best_checkpoints() == {"job": "7.pt"}


def test_other_metrics_can_be_shown_at_the_best_step(listed):
    train("job", lambda step: None)

    (row,) = rows_of(listed, "--at-best")
    assert (row["at_best/val/accuracy"], row["at_best/loss"], row["last/val/accuracy"]) == (0.95, 0.1, 0.55)
    assert {"val/accuracy", "0.9500"} <= set(listed("--at-best").split())


def test_swept_settings_come_before_those_that_a_run_lacks(listed):
    for rate in (0.1, 0.01):
        Job("sweep", config={**{f"same{n}": n for n in range(20)}, "seed": rate, "lr": rate}).steps([rate]).end()
    Job("bare").end()

    assert listed().split()[6:8] == ["lr", "seed"]


def test_a_bad_end_shows_its_error(listed):
    Job("job").steps([1]).end("failed", error=ev.ErrorInfo(type="OSError", message="no space\x1b[2J"))

    assert listed("--status", "failed").splitlines()[2].strip() == "OSError: no space\\x1b[2J"


@pytest.mark.parametrize("monitor", [None, "train/clean/loss", "train_eval/clean/loss"])
def test_a_split_below_train_has_one_name_in_every_view(monitor, recorder):
    with eventbus.track(sinks=[recorder], monitor=monitor) as run:
        run.step({"clean/loss": 9})
        run.evaluated("train/clean", loss=3)

    (row,), (values,) = eventbus.read_runs(), eventbus.read_metrics("runs")
    assert (row["best_metric"], row["best"], recorder.state.best.value) == ("train_eval/clean/loss", 3, 3)
    assert (values["clean/loss"], values["train_eval/clean/loss"]) == (9, 3)


def test_an_error_with_no_message_is_given_as_its_type():
    with pytest.raises(KeyboardInterrupt), eventbus.track(sinks=[]):
        raise KeyboardInterrupt

    assert eventbus.read_runs()[0]["error"] == "KeyboardInterrupt"
