"""The values of a job with several ranks, against what each rank wrote down for itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, free_port, of_kind, script, state_after

import eventbus
from eventbus._cli.main import main
from eventbus._monitor import store
from eventbus._monitor.spread import spread
from eventbus.sinks.apprise import messages
from eventbus.sinks.discord import embeds

JOB = """
    import argparse, json, os, signal, sys, time, torch, torch.distributed as dist, eventbus
    from pathlib import Path
    from eventbus._monitor import merging
    from support import wait_until

    dist.init_process_group("gloo")
    rank, own = dist.get_rank(), {}
    merging.PATIENCE_SECONDS = merging._SECONDS_TO_JOIN = 60  # nobody is late just because the machine is busy

    def note(name, *values):
        own.setdefault(name, []).append([float(each) for each in values])

    def text_of(name):
        return Path(f"{name}.jsonl").read_text() if os.path.exists(f"{name}.jsonl") else ""

    def bus(name, seconds=150):
        dist.barrier()
        return eventbus.Bus(f"jsonl:{name}.jsonl", close_seconds=seconds)

    with bus("loop") as each, eventbus.track(f"named-by-{rank}", bus=each) as run:
        run.count(samples=1, tokens=100 * (rank + 1))
        run.step(loss=rank + 1, lr=0.1, **{"last_stage": 7} if rank == 2 else {})
        run.add(loss=rank + 1, weight=rank + 1)
        run.step(plain=rank)
        if rank == 0:
            run.log(alone=5)
            run.evaluated("test", loss=9)
        run.log(twice=rank)
        run.log(twice=10 * rank)
        if rank == 1:
            run.log(elsewhere=6)
        run.record({"loss": rank, "val/f1": rank}, step=5)
        time.sleep(0.5 * bool(rank))  # so that their pass is not posted together with their f1
        with run.evaluation("val") as val:
            for value, weight in [[(1, 4), (2, 4)], [(10, 2)], [(4, 10)]][rank]:
                val.add(loss=value, weight=weight)
        assert list(val.metrics) == ["loss"]
        run.checkpoint_saved("saved.pt")
        if rank == 0:
            wait_until(lambda: '"checkpoint"' in text_of("loop"))
        with run.evaluation("cut") as val:
            val.add(loss=rank) if rank else None

    with bus("failing") as each, eventbus.track(bus=each) as run:
        run.step(loss=1)
        if rank == 2:
            run.finish(error=OSError("planted"))

    def high(state):
        return state.latest["loss"] > 5

    options = {"start_step": 0 if rank else 100, "alerts": {"high": {"check": high, "stop": True}}}
    for name in ("counted", "numbered"):
        with bus(name) as each, eventbus.track(bus=each, **options) as run:
            for step in (101, 102):
                run.step(loss=3 * rank) if name == "counted" else run.record({"loss": 3 * rank}, step=step)
            each.flush(60)

    with bus("uneven") as each, eventbus.track(bus=each) as run:
        for saves in range(1, 3):
            run.step(loss=1)
            if rank and saves == 1:
                wait_until(lambda: '"checkpoint"' in text_of("uneven"))
            elif rank:
                time.sleep(1)  # longer than rank 0 waits for a result that it does not expect
            run.evaluated("val", loss=rank)
            run.checkpoint_saved("saved.pt")
            dist.barrier()

    with bus("drifting") as each, eventbus.track(bus=each) as run:
        for _ in range(2):
            for _ in range(2 + bool(rank)):
                run.step(loss=1)
            with run.evaluation("val") as val:
                val.add(loss=5 - rank)

    with bus("large shard", seconds=5) as each, eventbus.track(bus=each) as run:
        run.step(loss=1)
        with run.evaluation("val") as val:
            if rank == 2:  # for longer than rank 0's checkpoint and its end would each wait
                time.sleep(5.5)
            else:
                time.sleep(0.5)
            val.add(loss=rank)
        run.checkpoint_saved("saved.pt")

    with bus("together") as each, eventbus.track(bus=each) as run:
        dist.barrier()
        run.step(loss=1)
        time.sleep(0 if rank else 4)  # as if it saved, while the others wait inside their pass
        with run.evaluation("val") as val:
            val.add(loss=rank)
            dist.barrier()

    with bus("held") as each, eventbus.track("held", bus=each, system=False) as run:
        run.step(loss=1)
        with run.evaluation("val") as val:
            val.add(loss=rank)
            if rank == 2:  # rank 0's result is held meanwhile
                wait_until(lambda: '"heartbeat"' in text_of("held"), 40)

    with bus("outer") as one, eventbus.track(bus=one) as outer:
        with bus("inner") as other, eventbus.track(bus=other) as inner:
            for number in range(5 * (rank == 1)):
                outer.alert(f"outer {number}")
                inner.alert(f"inner {number}")
            wait_until(lambda: (text_of("outer") + text_of("inner")).count('"alert"') >= 10)

    sys.path.append(EXAMPLES)
    import custom_trainer

    class Noting(custom_trainer.Model):
        def forward(self, text):
            loss = super().forward(text)
            note("example train" if self.training else "example val", loss.item(), len(text))
            return loss

    evaluate, custom_trainer.Model = custom_trainer.evaluate, Noting
    custom_trainer.evaluate = lambda run, model, rows: evaluate(run, model, rows[:7])
    arguments = {"steps": 2, "batch_size": 1, "accumulate": 2, "learning_rate": 0.01, "save_every": 2}
    custom_trainer.train(argparse.Namespace(**arguments, checkpoint=Path("example.pt")), torch.device("cpu"))

    from trainers import Net, examples, hf_trainer, lightning_trainer, loader

    class Tokens(Net):
        def forward(self, x, labels, num_items_in_batch=None, **more):
            errors = (self.layers(x) - labels)[labels != -100] ** 2
            note("hf train" if self.training else "hf val", errors.mean().item(), len(errors))
            return {"loss": errors.sum() / (num_items_in_batch or len(errors))}

    def ragged(count):
        rows = enumerate(examples(count))
        return [{**each, "labels": torch.tensor([1.0] * (1 + n % 4) + [-100.0] * (3 - n % 4))} for n, each in rows]

    parts = {"train_dataset": ragged(12), "eval_dataset": ragged(7)}
    trainer = hf_trainer(
        Tokens(), parts, per_device_train_batch_size=1, per_device_eval_batch_size=1, gradient_accumulation_steps=2,
        num_train_epochs=1, logging_steps=1, eval_strategy="epoch", ddp_backend="gloo",
    )
    with bus("hf") as each:
        eventbus.attach(trainer, bus=each)
        trainer.train()
    own["hf log"] = trainer.state.log_history

    from lightning_modules import Module

    class Logging(Module):
        def training_step(self, batch, index):
            loss = super().training_step(batch, index)
            note("lightning train", loss.item(), len(batch["x"]))
            self.log("mean", loss, on_step=False, on_epoch=True, batch_size=len(batch["x"]))
            return loss

        def validation_step(self, batch, index):
            loss, size = self.net(**batch)["loss"], len(batch["x"])
            note("lightning val", loss.item(), size)
            self.log("val/loss", loss, batch_size=size)
            self.log("val/seen", float(size), reduce_fx="sum")
            self.log("val/worst", loss, reduce_fx="max")
            self.log("val/synced", float(size), reduce_fx="sum", sync_dist=True)

    trainer = lightning_trainer(
        devices=3, strategy="ddp", max_epochs=1, use_distributed_sampler=False, num_sanity_val_steps=0
    )
    with bus("lightning") as each:
        eventbus.attach(trainer, bus=each)
        trainer.fit(Logging(), loader(3 + rank % 2, seed=rank), loader(1 + 2 * rank, seed=5 + rank))
    Path(f"own-{rank}.json").write_text(json.dumps(own))

    with bus("late", seconds=10) as each, eventbus.track(bus=each) as run:
        run.step(loss=rank)
        if rank == 0:
            each.flush(60)
        dist.barrier()
        if rank == 2:
            wait_until(lambda: '"run_end"' in text_of("late"))
        run.step(loss=rank)

    with bus("killed") as each, eventbus.track(bus=each) as run:
        if rank == 0:  # it alone goes on, so that these values would wait for a minute
            run.step(loss=1)
            run.evaluated("val", loss=2)
            os.kill(os.getpid(), signal.SIGTERM)
        wait_until(lambda: '"run_end"' in text_of("killed"))
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    command = script(JOB.replace("EXAMPLES", repr(str(ROOT / "examples"))), str(folder / "job.py"))
    env = {
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "WORLD_SIZE": "3",
        "LOCAL_WORLD_SIZE": "3",
        "OMP_NUM_THREADS": "1",
        "EVENTBUS_DIR": "runs",
        "XDG_CACHE_HOME": str(folder / "cache"),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with (folder / "output").open("w") as output:
        ranks = [
            subprocess.Popen(command, cwd=folder, env={**env, "RANK": n, "LOCAL_RANK": n}, stdout=output, stderr=output)
            for n in "012"
        ]
    try:
        assert [each.wait(400) for each in ranks] == [-15, 0, 0], (folder / "output").read_text()
    finally:
        for each in ranks:
            each.kill()
    return folder


def events_of(path, *kinds):
    return [each for each in eventbus.read_events(path) if each.kind in kinds]


def noted(job, name):
    return [json.loads((job / f"own-{rank}.json").read_text())[name] for rank in range(3)]


def joined(lists):
    return [item for each in lists for item in each]


def mean(batches):
    return pytest.approx(sum(value * weight for value, weight in batches) / sum(w for _, w in batches), rel=1e-5)


def test_a_loops_values_are_merged_and_those_of_some_ranks_say_how_many(job):
    found = events_of(job / "loop.jsonl", "step", "log", "eval_end")

    assert [(each.step, each.metrics, each.ranks) for each in found if "elsewhere" not in each.metrics] == [
        (1, {"loss": 2, "lr": 0.1, "last_stage": 7}, {"last_stage": 1}),
        (2, {"loss": 14 / 6, "plain": 1}, None),
        (2, {"alone": 5}, {"alone": 1}),
        (2, {"loss": 9}, {"loss": 1}),
        (2, {"twice": 1}, None),
        (2, {"twice": 10}, None),
        (5, {"loss": 1}, None),
        (5, {"f1": 1}, None),
        (5, {"loss": 72 / 20}, None),
        (5, {"loss": 1.5}, {"loss": 2}),
    ]
    assert [(each.step, each.ranks) for each in found if "elsewhere" in each.metrics] == [(2, {"elsewhere": 1})]


@pytest.mark.parametrize("name", ["counted", "numbered"])
def test_rank_zero_alone_may_pass_start_step_and_a_users_rule_judges_the_jobs_values(job, name):
    *steps, end = events_of(job / f"{name}.jsonl", "step", "alert", "run_end")

    assert [(each.step, each.metrics, each.ranks) for each in steps] == [(n, {"loss": 3}, None) for n in (101, 102)]
    assert end.status == "finished"


def test_a_checkpoint_waits_for_a_result_that_came_late_the_last_time(job):
    results = events_of(job / "uneven.jsonl", "eval_end")

    assert [(each.metrics["loss"], each.ranks) for each in results] == [(0, {"loss": 1}), (1, None)]


def test_a_rank_that_is_still_evaluating_is_waited_for(job):
    result, saved, end = events_of(job / "large shard.jsonl", "eval_end", "checkpoint", "run_end")

    assert (result.metrics, result.ranks, saved.kind, end.status) == ({"loss": 1}, None, "checkpoint", "finished")
    assert (result.lag_seconds > 2, result.seconds - result.lag_seconds >= 0.5) == (True, True)


def test_ranks_that_end_a_pass_together_have_no_lag_however_early_some_began_it(job):
    (result,) = events_of(job / "together.jsonl", "eval_end")

    assert (result.ranks, (result.lag_seconds or 0) < 2) == (None, True)


def test_the_record_shows_life_while_a_result_waits_for_another_rank(job):
    kinds = [json.loads(line)["kind"] for line in (job / "held.jsonl").read_text().splitlines()]

    assert kinds.index("heartbeat") < kinds.index("eval_end")


def test_results_at_steps_that_have_drifted_are_kept_apart(job):
    found = {(each.split, each.step): each.metrics["loss"] for each in events_of(job / "drifting.jsonl", "eval_end")}
    (warning,) = events_of(job / "drifting.jsonl", "message")

    assert found == {("val", 2): 5, ("val", 4): 5, ("val_other_ranks", 3): 3.5, ("val_other_ranks", 6): 3.5}
    assert "reduce=True" in warning.text


@pytest.mark.parametrize("name", ["outer", "inner"])
def test_two_open_runs_keep_their_ranks_reports_apart(job, name):
    texts = [each.text.rpartition(": ")[2] for each in events_of(job / f"{name}.jsonl", "alert")]

    assert texts == [f"{name} {number}" for number in range(5)]


def test_a_store_in_a_file_that_has_grown_large_gets_results_and_no_steps(monkeypatch):
    import torch.distributed as dist

    monkeypatch.setattr(store, "_MOST_FILE_BYTES", 0)
    dist.init_process_group("gloo", init_method=Path("store").absolute().as_uri(), rank=0, world_size=1)
    try:
        with eventbus.track(rank=1) as run:
            run.step(of_a_step=1)
            run.evaluated("val", of_a_result=2)
        written = Path("store").read_bytes()
    finally:
        dist.destroy_process_group()

    assert (b"of_a_step" in written, b"of_a_result" in written) == (False, True)


def test_the_jobs_rates_have_no_median():
    assert spread({0: {"mfu_percent": 40, "throughput_ranks": 2}, 1: {"mfu_percent": 9}}) == {"ranks_sampled": 2}


def test_throughput_is_the_sum(job):
    (end,) = events_of(job / "loop.jsonl", "run_end")

    assert (end.status, "throughput_ranks" in end.system) == ("finished", False)
    assert end.system["tokens_per_second"] / end.system["samples_per_second"] == pytest.approx(600 / 3)


def test_the_example_shows_all_ranks_values(job):
    (file,) = job.glob("runs/language-model-*/attempt-*.jsonl")
    *steps, result = events_of(file, "step", "eval_end")

    trained = noted(job, "example train")
    assert [each.metrics["loss"] for each in steps] == [mean(joined(b[n : n + 2] for b in trained)) for n in (0, 2)]
    assert (result.metrics["loss"], result.ranks) == (mean(joined(noted(job, "example val"))), None)


def test_trainers_loss_is_the_mean_of_all_tokens_and_equals_its_own(job):
    *steps, result = events_of(job / "hf.jsonl", "step", "eval_end")

    trained, log = noted(job, "hf train"), noted(job, "hf log")[0]
    losses = [each.metrics["loss"] for each in steps]
    assert losses == [mean(joined(batches[n : n + 2] for batches in trained)) for n in (0, 2)]
    assert losses == pytest.approx([each["loss"] for each in log[:2]], abs=1e-4)  # transformers 4 rounds its own
    assert [each.metrics["learning_rate"] for each in steps] == [0.05, 0.05]
    assert (result.metrics["loss"], result.ranks) == (log[2]["eval_loss"], None)


def test_lightnings_values_are_reduced_as_the_module_asked(job):
    *steps, result, epoch = events_of(job / "lightning.jsonl", "step", "eval_end", "log")

    trained, batches = noted(job, "lightning train"), joined(noted(job, "lightning val"))
    assert [each.metrics["loss"] for each in steps] == [mean([(b[n][0], 1) for b in trained]) for n in (0, 1)]
    assert epoch.metrics == {"mean": mean(joined(trained))}
    assert result.metrics == {"loss": mean(batches), "seen": 9, "worst": max(batches)[0], "synced": 9}


def test_a_job_is_finished_only_if_its_ranks_are(job):
    (failing,), (*steps, late) = (
        events_of(job / "failing.jsonl", "run_end"),
        events_of(job / "late.jsonl", "step", "run_end"),
    )

    assert (failing.status, failing.error.type) == ("failed", "OSError")
    assert failing.error.message.startswith("on rank 2")
    assert (late.status, late.error.message) == ("unknown", "rank 0 finished, but no end was heard from rank 2")
    assert [(each.metrics["loss"], each.ranks) for each in steps] == [(1, None), (0.5, {"loss": 2})]


def test_sigterm_gets_waiting_values_into_the_record(job):
    step, result, end = events_of(job / "killed.jsonl", "step", "eval_end", "run_end")

    assert (step.ranks, result.ranks, end.status) == ({"loss": 1}, {"loss": 1}, "interrupted")


def test_with_no_store_nothing_waits_and_every_view_says_whose_values_these_are(monkeypatch, capsys):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    with eventbus.track(sinks=["terminal", "jsonl:run.jsonl"]) as run:
        run.count(tokens=10)
        run.step(loss=0.5, weight=3)
        run.evaluated("val", loss=0.25)
        run.checkpoint_saved("saved.pt")
    terminal, events = capsys.readouterr().out, list(eventbus.read_events("run.jsonl"))
    state, (result,) = state_after(events), of_kind(events, "eval_end")
    main(["runs"])
    main(["report", "-o", "page.html"])

    assert (state.status, state.ranks) == ("finished", {"loss": 1, "val/loss": 1})
    assert "val/loss 0.2500 (1 of 4 ranks) at step 1" in terminal
    assert "loss, val/loss from 1 of 4 ranks" in terminal
    assert "counted on 1 of the ranks" in terminal
    assert "0.2500 (1 of 4 ranks)" in capsys.readouterr().out
    assert "1 of 4 ranks" in Path("page.html").read_text()
    assert [(row["best_ranks"], row["ranks/loss"]) for row in eventbus.read_runs()] == [(1, 1)]
    assert [(row["ranks/loss"], row["ranks/val/loss"]) for row in eventbus.read_metrics("runs")] == [(1, 1)]
    for chat in (
        embeds.live(state),
        embeds.result("val", result, 1, state),
        messages.ending([], [], state, with_chart=False),
    ):
        assert "from 1 of 4 ranks" in str(chat)
