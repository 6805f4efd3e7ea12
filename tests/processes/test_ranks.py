import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from fake_discord import WEBHOOK_URL
from support import ROOT, board_scalars, free_port, of_kind, run_script, script, torchrun, wait_until

import eventbus
from eventbus._monitor.reports import RankReports
from eventbus.adapters import pytorch as helpers

HOST = socket.gethostname()
SRUN_SHELL = {"SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_PTY_PORT": 4000}
EXAMPLE = str(ROOT / "examples/custom_trainer.py")


def recorded(kind, path="run.jsonl"):
    return of_kind(eventbus.read_events(path), kind)


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"RANK": 9, "LOCAL_RANK": 0, "WORLD_SIZE": 16, "SLURM_PROCID": 1}, (9, 0, 16)),
        ({"SLURM_PROCID": 5, "SLURM_LOCALID": 1, "SLURM_STEP_NUM_TASKS": 8}, (5, 1, 8)),
        ({"SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_NTASKS": 8}, (0, 0, 1)),
        ({**SRUN_SHELL, "PMI_RANK": 0, "PMI_SIZE": 4}, (0, 0, 1)),
        ({**SRUN_SHELL, "SLURM_PROCID": 2}, (2, 0, 4)),
        ({**SRUN_SHELL, "PMI_RANK": 0, "PMI_SIZE": 8, "MPI_LOCALRANKID": 0}, (0, 0, 8)),
        ({"SLURM_PROCID": 0, "SLURM_LOCALID": 0, "PMI_RANK": 3, "PMI_SIZE": 4, "MPI_LOCALRANKID": 1}, (3, 1, 4)),
    ],
)
def test_only_global_rank_zero_has_sinks(monkeypatch, variables, place):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with eventbus.track(sinks="jsonl:run.jsonl") as run:
        run.request_stop()
        assert run.should_stop is (place[2] == 1)

    assert (helpers.rank(), helpers.local_rank(), helpers.world_size()) == place
    assert Path("run.jsonl").exists() == helpers.is_rank_zero() == (place[0] == 0)


def test_two_nodes_reduce_exactly_stop_together_and_hear_from_each_other():
    source = script("""
        import time, torch, torch.distributed as dist, eventbus
        from support import wait_until

        with eventbus.track(sinks="jsonl:run.jsonl", sync_stop=True) as run:  # before the group exists
            dist.init_process_group("gloo")
            rank = dist.get_rank()
            for micro_batch in range(100):
                if rank == 1 and micro_batch == 9:
                    run.request_stop()
                if micro_batch == 10:  # no collective holds rank 0 back here, so it would run on before it hears
                    wait_until(lambda: run._session._stop._agreement._round)
                if micro_batch % 4 == 3:
                    run.step(loss=float("nan") if rank == 1 and micro_batch > 4 else 1)
                if run.should_stop:
                    break
            with run.evaluation(reduce=True) as val:
                for value, weight in [[(1, 4), (2, 4), (3, 1)], [(10, 1)]][rank]:
                    val.add({"loss": value, f"only_{rank}": value}, weight=weight)
            print(f"rank {rank} stopped after {micro_batch} with {val.metrics['loss']}")
            if rank == 1:
                run.message("a corrupt shard", "warning")
                run.message("chatter")
                run.finish()
            dist.barrier()
    """)[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    launcher.append(f"--master-port={free_port()}")
    nodes = [
        subprocess.Popen([*launcher, f"--node-rank={n}", source], stdout=subprocess.PIPE, text=True) for n in (0, 1)
    ]

    assert [node.communicate(timeout=200)[0] for node in nodes] == [
        f"rank {rank} stopped after 11 with 2.5\n" for rank in (0, 1)
    ]
    assert [(end.status, end.step) for end in recorded("run_end")] == [("stopped", 3)]
    assert recorded("eval_end")[0].metrics == pytest.approx({"loss": 2.5, "only_0": 15 / 9, "only_1": 10})
    assert [(each.rank, each.text) for each in recorded("alert") + recorded("message")] == [
        (1, f"on {HOST}: loss became NaN at step 2"),
        (1, f"on {HOST}: a corrupt shard"),
    ]


def test_a_stall_names_the_rank_that_fell_behind_and_its_crash_outlives_the_kill():
    result = torchrun("""
        import time, torch, torch.distributed as dist, eventbus
        from support import wait_until

        def load_shard():
            wait_until(lambda: '"stall"' in open("run.jsonl").read())
            raise OSError("planted")

        dist.init_process_group("gloo")
        run = eventbus.track(sinks="jsonl:run.jsonl", alerts={"stall": {"seconds": 5}})
        for step in range(20):
            if step == 10 and dist.get_rank() == 1:
                open("run.jsonl", "a").close()
                load_shard()
            work = dist.all_reduce(torch.ones(1), async_op=True)
            time.sleep(100) if step == 10 else work.wait()  # as in NCCL, which never notices a dead peer
            run.step(loss=1)
    """)

    (stall, crash), (end,) = recorded("alert"), recorded("run_end")
    assert f"Behind the others: rank 1 on {HOST}, at step 10." in stall.text.splitlines()[0]
    assert "in load_shard" in stall.text
    assert (result.returncode, crash.rule, crash.rank) == (1, "crash", 1)
    assert (end.status, end.error.type, end.error.message) == ("failed", "OSError", f"on rank 1 ({HOST}): planted")


def test_under_spawn_training_goes_on_when_the_store_is_gone():
    result = run_script(f"""
        import logging, multiprocessing, torch, torch.distributed as dist, eventbus
        from support import wait_until

        def work(rank, ready, gone):
            dist.init_process_group("gloo", store=dist.TCPStore("127.0.0.1", PORT), rank=rank, world_size=2)
            warnings = []
            logging.getLogger("eventbus").addFilter(warnings.append)
            with eventbus.track(sinks="jsonl:run.jsonl") as run:
                ready.wait()
                gone.wait()
                run.alert("to nobody")
                wait_until(lambda: warnings)
                dist.all_reduce(torch.ones(1))
                run.step(loss=1)
            print(str(len(warnings)) + " " + warnings[0].getMessage()[:50], flush=True)  # one write, as ranks share it

        PORT = {free_port()}
        if __name__ == "__main__":
            server = dist.TCPStore("127.0.0.1", PORT, is_master=True, wait_for_workers=False)
            context = multiprocessing.get_context("spawn")
            ready, gone = context.Barrier(3), context.Event()
            ranks = torch.multiprocessing.spawn(work, (ready, gone), nprocs=2, join=False)
            ready.wait()
            del server
            gone.set()
            while not ranks.join():
                pass
    """)

    assert result.stdout.count("1 eventbus: the ranks can no longer report") == 2, result.stderr
    assert [(end.status, end.step) for end in recorded("run_end")] == [("finished", 1)]


def test_both_frameworks_stop_all_ranks_after_the_same_step_with_a_checkpoint():
    result = torchrun("""
        import os, eventbus
        from lightning_modules import Module
        from trainers import Net, hf_trainer, lightning_trainer, loader, examples

        def ask(call):
            if call == 3 and os.environ["RANK"] == "1":
                watcher.request_stop()

        arguments = {"gradient_accumulation_steps": 2, "save_strategy": "steps", "ddp_backend": "gloo"}
        trainer = hf_trainer(Net(ask), {"train_dataset": examples(80)}, **arguments)
        watcher = eventbus.attach(trainer, "jsonl:run.jsonl")
        trainer.train()
        trainer = lightning_trainer(devices=2, strategy="ddp", accumulate_grad_batches=2, enable_checkpointing=True)
        watcher = eventbus.attach(trainer, "jsonl:run.jsonl")
        trainer.fit(Module(fault=ask), loader(80))
    """)

    assert result.returncode == 0, result.stderr
    ends = recorded("run_end")
    assert [(end.status, end.step in (2, 3)) for end in ends] == [("stopped", True)] * 2
    assert [(saved.step, os.path.exists(saved.path)) for saved in recorded("checkpoint")] == [
        (end.step, True) for end in ends
    ]


def test_the_example_killed_and_resumed_gives_one_clean_curve():
    command = [sys.executable, EXAMPLE, "--batch-size=2", "--save-every=20"]

    def files():
        return sorted(Path("runs").glob("*/attempt-*.jsonl"))

    with subprocess.Popen([*command, "--steps=100000"], stdout=subprocess.DEVNULL) as first:
        wait_until(lambda: any('"step":25,' in file.read_text() for file in files()))
        first.send_signal(signal.SIGTERM)
    killed_at = recorded("run_end", files()[0])[0].step
    subprocess.run([*command, f"--steps={killed_at + 25}"], check=True, stdout=subprocess.DEVNULL)

    assert [end.status for file in files() for end in recorded("run_end", file)] == ["interrupted", "finished"]
    assert 20 <= recorded("run_start", files()[1])[0].step <= killed_at
    assert [(run["status"], run["step"]) for run in eventbus.read_runs()] == [("finished", killed_at + 25)]
    assert [step for step, _ in board_scalars("runs/language-model")["train/loss"]] == list(range(1, killed_at + 26))


def test_a_crash_planted_on_rank_one_of_the_example_shows_in_discord(discord_server):
    result = torchrun(
        f"""
        import os, sys, discord
        discord.http.Route.BASE = {discord_server.base!r}
        sys.path.append({os.path.dirname(EXAMPLE)!r})
        import custom_trainer

        def save(run, state, path):
            if os.environ["RANK"] == "1":
                raise MemoryError("planted")

        custom_trainer.save = save
        custom_trainer.main()
        """,
        "--save-every=5",
        env={"EVENTBUS_SINKS": "discord", "DISCORD_WEBHOOK_URL": WEBHOOK_URL},
    )

    assert result.returncode == 1
    (alert,) = discord_server.titled("crash (rank 1)")
    assert f"on {HOST}" in alert["embeds"][0]["description"]
    assert "**MemoryError** on rank 1" in json.dumps(discord_server.titled("language-model failed"))


def test_a_thousand_ranks_in_trouble_are_one_incident_that_names_the_first():
    def letter(rank, step, level="error"):
        return {
            "rank": rank,
            "host": "h",
            "step": step,
            "rule": "nonfinite",
            "is_rule": True,
            "level": level,
            "text": "x",
        }

    reports = RankReports()
    ((_, told),) = reports.news([letter(rank, 10 if rank == 700 else 11) for rank in range(1, 1000)])
    assert (told["rank"], told["text"]) == (700, "on h: x (and 998 more like it)")
    assert reports.news([letter(rank, 30, "info") for rank in range(2, 1000)]) == []
    assert len(reports.news([letter(1, 31, "info")])) == 1


def test_rank_zeros_own_alert_joins_the_incident_and_an_outlived_crash_is_not_blamed():
    reports, place = RankReports(), {"rank": 1, "host": "h", "step": 5, "level": "error", "text": "x"}
    reports.news([{**place, "rule": "nonfinite", "is_rule": True}])
    assert not reports.changes_incident("nonfinite", "error", 0, 5)

    reports.news([{**place, "rule": "crash", "error": {"type": "OSError", "message": "x", "traceback": ""}}])
    ends = [eventbus.events.RunEnd(status=status) for status in ("finished", "interrupted")]
    assert [reports.blamed(end).status for end in ends] == ["finished", "failed"]
    for time in (0, 61):
        reports.note_progress(time)
    assert reports.blamed(ends[1]).status == "interrupted"


def test_a_stall_on_a_subgroup_names_its_rank():
    result = torchrun("""
        import os, torch, torch.distributed as dist, eventbus
        from support import wait_until
        dist.init_process_group("gloo")
        group = dist.new_group()
        with eventbus.track(sinks="jsonl:run.jsonl", alerts={"stall": {"seconds": 3}}) as run:
            for step in range(6):
                if step == 5 and dist.get_rank() == 1:
                    wait_until(lambda: os.path.exists("run.jsonl") and '"stall"' in open("run.jsonl").read())
                dist.all_reduce(torch.ones(1), group=group)
                run.step(loss=1)
    """)

    assert "Behind the others: rank 1 on" in recorded("alert")[0].text, result.stderr


def test_a_stack_with_a_name_that_is_not_unicode_reaches_rank_zero():
    import torch.distributed as dist

    from eventbus._monitor import store

    board = store.Board(dist.HashStore(), "run", is_reader=False)
    board.show_position(1, {"stack": "caf\udce9.py, é", "figures": {"load": float("inf")}})

    assert board.positions([1]) == {1: {"stack": "caf?.py, é", "figures": {"load": float("inf")}}}


def test_a_rank_posts_only_while_rank_zero_reads(monkeypatch):
    import torch.distributed as dist

    from eventbus._monitor import posts

    kept, prefix = dist.HashStore(), "eventbus/1/run/values"
    monkeypatch.setattr(posts, "monotonic", lambda: now)
    now = 0
    poster = posts.Poster("run", 1, 2, bytes)
    poster.close()  # with no process group, its thread has done nothing
    for now in range(0, 200, 10):
        if not 50 < now < 150:
            kept.add(f"{prefix}/reads", 1)
        poster._post(kept, bytes([now]), is_last=False)

    assert list(kept.get(f"{prefix}/0")) == [*range(0, 100, 10), *range(150, 200, 10)]


def test_after_a_restart_rank_zero_hears_the_new_ranks_and_not_the_dead_ones(monkeypatch):
    import torch.distributed as dist

    from eventbus._monitor import store

    kept = dist.HashStore()

    def board(*, is_reader):
        world = type("World", (), {})()
        monkeypatch.setattr(store, "process_group", lambda: SimpleNamespace(group=SimpleNamespace(WORLD=world)))
        made = store.Board(kept, "run", is_reader=is_reader)
        made.renew()
        return made

    board(is_reader=True)
    board(is_reader=False).post({"text": "before the restart"})
    early = board(is_reader=False)
    early.post({"text": "before the new rank 0 was there"})
    reader = board(is_reader=True)
    early.renew()

    assert reader.collect() == [{"text": "before the new rank 0 was there"}]

    reader = board(is_reader=True)
    early.renew()
    assert reader.collect() == [{"text": "before the new rank 0 was there"}]
