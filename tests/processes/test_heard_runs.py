"""Scripts that know only SummaryWriter, wandb or Hydra, under `eventbus run`."""

import os
import sys
import textwrap
from pathlib import Path

import pytest
from launching import column, events, run, table
from support import board_scalars, free_port

import eventbus

# Hiding torch only makes tensorboardX quicker to import.
BOARD = "import os, sys; sys.modules['torch'] = None\nfrom tensorboardX import SummaryWriter\n"


def quietly(source, *options, code=0, head=BOARD, **more):
    result = run(head + textwrap.dedent(source), *options, **more)
    assert (result[0], "eventbus:" in result[2]) == (code, False), result[2]


@pytest.mark.parametrize("writer", ["torch.utils.tensorboard", "tensorboardX"])
def test_a_writer_wandb_and_a_loaders_worker_make_one_run_with_each_value_once(writer):
    source = f"""
        import torch, wandb
        from {writer} import SummaryWriter

        class Noisy(torch.utils.data.Dataset):
            __len__ = lambda self: 3
            def __getitem__(self, index):
                wandb.log({{"in_worker": index}}, step=index + 1)
                return index

        with wandb.init(config={{"lr": 1}}), SummaryWriter("own") as writer:
            for step in (1, 2, 3):
                wandb.log({{"val/acc": step, "text": "a"}})
                writer.add_scalar("Loss/train", torch.tensor(1 / step, requires_grad=True).detach(), 10 * step)
                writer.add_scalar(tag="val/acc", scalar_value=step, global_step=10 * step)
                wandb.log({{"extra": step}})
            list(torch.utils.data.DataLoader(Noisy(), num_workers=1))
            writer.add_hparams({{"depth": 2}}, {{"hparam/score": 5}})
    """
    quietly(source, head="")

    assert table("status", "step", "config/lr", "config/depth", "last/hparam/score") == [("finished", 30, 1, 2, 5)]
    assert column("Loss") == dict(board_scalars("own")["Loss/train"])
    assert (column("val/acc"), len(events("eval_end"))) == ({10: 1, 20: 2, 30: 3}, 3)
    assert (column("extra"), column("in_worker")) == ({10: 1, 20: 2, 30: 3}, {1: 0, 2: 1, 3: 2})


def test_each_folder_is_a_run_with_its_splits_and_its_own_end():
    quietly("""
        for lr in (0.1, 0.01, 0.5):
            try:
                with SummaryWriter(f"tb/{lr}/train") as train, SummaryWriter(f"tb/{lr}/val") as val:
                    for step in (1, 2, 3):
                        train.add_scalar("loss", lr, step)
                        train.add_scalars("Accuracy", {"train": 1, "val": 0.5}, step)
                        val.add_scalar("loss", lr * step, step)
                    assert lr != 0.01, "diverged"
            except AssertionError:
                pass
        SummaryWriter("other/test").add_scalar("loss", 7, 1)
    """)

    assert table("config/log_dir", "status", "error", "best", "last/loss", "last/val/Accuracy") == [
        ("tb/0.1", "finished", None, 0.1, 0.1, 0.5),
        ("tb/0.01", "failed", "AssertionError: diverged", 0.01, 0.01, 0.5),
        ("tb/0.5", "finished", None, 0.5, 0.5, 0.5),
        ("other/test", "finished", None, None, 7, None),
    ]
    assert [sorted(each.metrics) for each in events("eval_end")] == [["Accuracy", "loss"]] * 9


def test_a_folder_that_is_opened_again_and_again_is_one_run():
    source = """
        for step in range(int(sys.argv[1]), int(sys.argv[1]) + 2):
            for folder in ("a", "a", "b"):
                with SummaryWriter(folder) as writer:
                    writer.add_scalar("loss", step, step)
    """
    quietly(source, command=["sh", "-c", f"{sys.executable} train.py 1 && {sys.executable} train.py 3"])

    assert table("config/log_dir", "status", "step", "min/loss") == [("a", "finished", 4, 1), ("b", "finished", 4, 1)]


def test_hparams_tell_the_trials_of_one_writer_apart():
    quietly("""
        with SummaryWriter("after") as writer:
            for lr in (1, 2):
                for step in (1, 2):
                    writer.add_scalar("val_loss", lr * step, step)
                writer.add_hparams({"lr": lr}, {})
        with SummaryWriter("alone") as writer:
            for lr in (3, 4):
                writer.add_hparams({"lr": lr}, {"val/loss": lr})
    """)

    assert table("config/lr", "best") == [(1, 1), (2, 2), (3, 3), (4, 4)]


def test_values_with_no_step_are_counted():
    quietly(
        "writer = SummaryWriter()\nfor value in (5, 6, 7): writer.add_scalar('a', value), writer.add_scalar('b', 1)"
    )

    assert (column("a"), column("b")) == ({1: 5, 2: 6, 3: 7}, {1: 1, 2: 1, 3: 1})


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_trials_of_a_pool_are_runs(method):
    quietly(f"""
        import multiprocessing
        def trial(lr):
            SummaryWriter(f"tb/{{lr}}").add_scalar("val/loss", lr, 1)
        def left_open():
            global writer
            (writer := SummaryWriter("tb/5")).add_scalar("val/loss", 5, 1)
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            with context.Pool(2) as pool:
                pool.map(trial, [1, 2, 3, 4])
            (last := context.Process(target=left_open)).start()
            last.join()
    """)

    assert sorted(table("best", "config/log_dir", "status")) == [(lr, f"tb/{lr}", "finished") for lr in range(1, 6)]


@pytest.mark.parametrize("folder", ["'tb'", "f'tb/{os.getpid()}'"])
def test_a_requeue_goes_on_with_its_trial_even_if_an_epochs_value_comes_first(folder):
    source = f"""
        first, last = int(os.environ["FIRST"]), int(os.environ["LAST"])
        if first == 1:
            with SummaryWriter("warm-up") as writer:
                writer.add_scalar("loss", 9, 1)
        writer = SummaryWriter({folder})
        for step in range(first, last + 1):
            if step % 10 == 1:
                writer.add_scalar("lr", 0.1, step // 10 + 1)
            writer.add_scalar("loss", step, step)
        if last < 60:
            os.kill(os.getpid(), 15)
    """
    quietly(source, "--id", "42", code=-15, env={**os.environ, "FIRST": "1", "LAST": "35"})
    quietly(source, "--id", "42", env={**os.environ, "FIRST": "31", "LAST": "60"})

    assert table("status", "step", "attempts") == [("finished", 1, 1), ("finished", 60, 2)]
    assert column("loss") == {step: step for step in range(1, 61)}


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_each_wandb_init_is_a_run_as_wandb_was_told(mode):
    source = f"""
        import wandb
        wandb.init(mode="{mode}", name="first", group="g", tags=["t"], config={{"lr": 1}})
        wandb.define_metric("val/*", step_metric="update")
        wandb.define_metric("val/score", summary="max")
        for update, score in ((100, 1), (200, 3), (300, 2)):
            wandb.log({{"val": {{"score": score}}}}, commit=False)
            wandb.log({{"update": update, "loss": score}})
        wandb.finish(exit_code=1)
        wandb.init(mode="{mode}", config={{"lr": 2}})
        wandb.log({{"loss": 1}})
        wandb.log({{"val_loss": 4}}, commit=False)
        wandb.finish()
        wandb.init(mode="{mode}", config={{"lr": 3}})
        raise KeyError
    """
    quietly(source, code=1)

    assert table("name", "group", "tags", "config/lr", "status", "step", "best", "best_step") == [
        ("first", "g", "t", 1, "failed", 300, 3, 200),
        ("train", None, "", 2, "finished", 2, 4, 2),
        ("train", None, "", 3, "failed", 0, None, None),
    ]


def test_wandbs_later_settings_and_summary_are_kept_and_a_resume_counts_on():
    source = """
        import wandb
        wandb.init(id="mine", resume="allow", config={"lr": 1})
        for value in (1, 2):
            wandb.log({"loss": value})
        wandb.config.late = 7
        wandb.summary["test_score"] = 9
    """
    quietly(source), quietly(source)

    assert table("id", "step", "config/late", "last/test/score") == [("mine", 4, 7, 9)]
    assert column("loss") == {1: 1, 2: 2, 3: 1, 4: 2}


def test_a_trainers_run_takes_in_what_the_script_tells_wandb():
    source = """
        import transformers, wandb
        from trainers import hf_trainer
        class Own(transformers.TrainerCallback):
            def on_step_end(self, args, state, control, **_):
                wandb.log({"loss": -state.global_step})
        transformers.Trainer
        wandb.init(name="mine", config={"depth": 2})
        wandb.log({"parameters": 5})
        (trainer := hf_trainer(max_steps=2, report_to="wandb")).add_callback(Own())
        trainer.train()
        wandb.log({"test/score": 3})
        wandb.finish()
    """
    quietly(source, head="")

    columns = "name", "status", "step", "config/depth", "last/parameters", "last/test/score", "last/script/loss"
    assert table(*columns) == [("mine", "finished", 2, 2, 5, 3, -2)]
    assert min(column("loss").values()) > 0


def test_each_trial_of_a_hydra_sweep_has_its_own_overrides_and_end():
    Path("config.yaml").write_text("lr: 1\ndepth: 1")
    source = """
        import hydra
        @hydra.main(config_path=".", config_name="config", version_base=None)
        def main(config):
            assert config.lr != 0.2, "no such rate"
            global writer
            writer = SummaryWriter("tb")
            for step in (1, 2):
                writer.add_scalar("val_loss", config.lr / step, step)
        main()
    """
    quietly(source, code=1, command=["train.py", "-m", "lr=0.4,0.2,0.1", "depth=3"])

    assert table("config/lr", "config/depth", "status", "best", "attempts", "config/m") == [
        (0.4, 3, "finished", 0.2, 1, None),
        (0.2, 3, "failed", None, 1, None),
        (0.1, 3, "finished", 0.05, 1, None),
    ]


def test_stable_baselines_gives_its_boards_values_and_the_swept_setting():
    source = """
        import sys
        from stable_baselines3 import PPO
        gamma = float(sys.argv[2])
        PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, gamma=gamma, tensorboard_log="tb").learn(192)
    """
    sweep = f"for gamma in 0.9 0.5; do {sys.executable} train.py --gamma $gamma; done"
    quietly(source, head="", command=["sh", "-c", sweep])

    theirs = [board_scalars(f"tb/PPO_{number}")["rollout/ep_rew_mean"][-1][1] for number in (1, 2)]
    assert table("config/gamma", "status", "step", "last/rollout/ep_rew_mean") == [
        (0.9, "finished", 192, pytest.approx(theirs[0])),
        (0.5, "finished", 192, pytest.approx(theirs[1])),
    ]
    assert eventbus.read_runs()[0]["last/rollout/ep_rew_mean"] == pytest.approx(max(theirs))


@pytest.mark.parametrize("cleans_up", [False, True])
def test_the_exception_of_a_rank_that_logs_nothing_is_the_cause(cleans_up):
    source = f"""
        import torch, torch.distributed as dist
        from tensorboardX import SummaryWriter
        dist.init_process_group("gloo")
        writer = SummaryWriter("tb") if dist.get_rank() == 0 else None
        kept = torch.zeros(1)  # torch 2.7 can hang if gloo's thread frees a tensor as its group is destroyed
        try:
            for step in range(1, 100):
                dist.all_reduce(kept)
                if writer:
                    writer.add_scalar("loss", 1, step)
                elif step == 20:
                    raise ValueError("bad shard")
        finally:
            if {cleans_up}:
                dist.destroy_process_group()
    """
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    assert run(source, command=[*torchrun, f"--master-port={free_port()}", "train.py"])[0] == 1

    ((status, error),) = table("status", "error")
    assert (status, error[:21], error[-9:]) == ("failed", "ValueError: on rank 1", "bad shard")


def test_a_value_that_follows_wandbs_finish_belongs_to_its_trial_and_not_to_a_later_failure():
    source = """
        import wandb
        for trial in range(3):
            wandb.init(mode="disabled", name=f"t{trial}")
            writer = SummaryWriter(f"tb/{trial}")
            writer.add_scalar("loss", 1, 5)
            assert trial < 2
            wandb.finish()
            writer.add_scalar("test/score", trial, 5)
    """
    quietly(source, code=1)

    assert table("name", "status", "last/test/score") == [
        ("t0", "finished", 0),
        ("t1", "finished", 1),
        ("t2", "failed", None),
    ]


def test_a_child_trains_a_folder_that_its_parent_has_opened_and_ends_by_its_own_exit():
    quietly("""
        import multiprocessing
        SummaryWriter("tb").close()
        idle = SummaryWriter("tb")
        def train():
            for step in (1, 2, 3):
                with SummaryWriter("tb") as writer:
                    writer.add_scalar("loss", 1, step)
            sys.exit(4)
        (child := multiprocessing.get_context("fork").Process(target=train)).start()
        child.join()
    """)

    assert (table("status", "step", "attempts"), len(events("step"))) == ([("failed", 3, 1)], 3)


def test_a_loaders_worker_that_logs_first_adds_to_the_run():
    source = """
        import torch
        from torch.utils.tensorboard import SummaryWriter
        def load(batch):
            with SummaryWriter("tb") as own:
                own.add_scalar("loaded", 1, batch[0])
        writer = SummaryWriter("tb")
        for step, _ in enumerate(torch.utils.data.DataLoader([1, 2], num_workers=1, collate_fn=load), 1):
            writer.add_scalar("loss", step, step)
    """
    quietly(source, head="")

    assert (table("status", "step", "last/loaded"), len(events("step"))) == ([("finished", 2, 1)], 2)


def test_folders_that_are_opened_in_turn_do_not_make_an_attempt_of_each_value():
    quietly("""
        for step in range(1, 21):
            for folder in ("generator", "critic"):
                with SummaryWriter(folder) as writer:
                    writer.add_scalar("loss", step, step)
    """)

    assert table("status", "step", "attempts") == [("finished", 20, 3)] * 2


@pytest.mark.parametrize("pool", ["multiprocessing.Pool", "futures.ProcessPoolExecutor", "futures.ThreadPoolExecutor"])
def test_a_task_that_raises_in_a_pool_fails_its_own_run_alone(pool):
    source = f"""
        import multiprocessing
        from concurrent import futures
        def fold(number):
            writer = SummaryWriter(f"tb/{{number}}")
            writer.add_scalar("val/loss", number, 1)
            assert number != 1
            writer.close()
        with {pool}(1) as pool:
            submit = getattr(pool, "submit", None) or (lambda work, number: pool.apply_async(work, [number]))
            tasks = [submit(fold, number) for number in range(3)]
            for task in reversed(tasks):
                (getattr(task, "result", None) or task.get)()
    """
    quietly(source, code=1)

    assert table("best", "status") == [(0, "finished"), (1, "failed"), (2, "finished")]


def test_a_trial_of_a_shells_loop_that_fails_before_it_logs_has_a_run():
    source = "assert sys.argv[2] != '2'\nSummaryWriter().add_scalar('loss', 1, 1)"
    quietly(source, command=["sh", "-c", f"for lr in 2 1 3; do {sys.executable} train.py --lr $lr; done"])

    found = sorted(table("config/lr", "name", "status"))
    assert found == [(1, "train", "finished"), (2, "train", "failed"), (3, "train", "finished")]


def test_a_loops_own_count_is_wandbs_step_and_so_its_requeue_is_one_run():
    source = """
        import wandb
        wandb.init(mode="disabled")
        for step in range(int(os.environ["FIRST"]), int(os.environ["FIRST"]) + 30, 10):
            wandb.log({"iter": step, "val/loss": step})
    """
    for first in ("0", "20"):
        quietly(source, "--id", "a", env={**os.environ, "FIRST": first})

    assert (table("step", "attempts"), list(column("val/loss"))) == ([(40, 2)], [0, 10, 20, 30, 40])


def test_fabrics_hparams_are_settings_and_a_sanity_checks_value_makes_no_run():
    source = """
        import lightning
        from lightning_modules import Module
        from trainers import loader
        logger = lightning.fabric.loggers.TensorBoardLogger("fabric")
        logger.log_hyperparams({"lr": 0.5}), logger.log_metrics({"loss": 1}, 1)
        logger.experiment.add_text("hyperparameters", "|param|value|\\n|-|-|\\n|seed|3|\\n|env|Pong-v5|")
        logger.finalize("success")
        class Own(Module):
            def on_validation_epoch_end(self):
                self.logger.experiment.add_scalar("val/own", 7, self.global_step)
        lightning.Trainer(max_epochs=1, accelerator="cpu").fit(Own(), loader(), loader())
    """
    quietly(source, head="")

    columns = "config/lr", "config/seed", "config/env", "last/hp_metric", "last/val/own"
    assert table(*columns) == [(0.5, 3, "Pong-v5", None, None), (None, None, None, None, 7)]


def test_a_result_that_was_flushed_survives_a_kill():
    source = """
        from eventbus._heard import session
        session._SECONDS_TO_SAVE = 60  # the machine may be busy
        writer = SummaryWriter()
        writer.add_scalar("val/loss", 1, 5), writer.flush(), os.kill(os.getpid(), 9)
    """
    quietly(source, code=-9)

    assert table("status", "best") == [("failed", 1)]
