import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from simulated_ranks import Ranks
from support import of_kind, run_script, torchrun, wait_until

import eventbus
from eventbus._run import agreement, ballot


@pytest.fixture
def hasty(monkeypatch):
    """For tests in which a time-out that comes too early gives a result that is allowed."""
    monkeypatch.setattr(ballot, "_SECONDS_TO_ANSWER", 0.3)
    monkeypatch.setattr(agreement, "_SPARE_SECONDS", 2.0)


def random_job(seed, cut=None):
    """Some ranks ask at a random step. `cut` happens at a random one of some rank's next uses of the store."""
    chance = random.Random(seed)
    size, moment, every = chance.randint(2, 5), chance.randint(1, 12), chance.choice([1, 1, 3])
    askers, victim = chance.sample(range(size), chance.randint(1, 2)), chance.randrange(size)
    uses, fatal_use = itertools.count(), chance.randrange(18)
    is_cut, over = threading.Event(), threading.Event()

    def before(rank, method, key):
        # Between a rank's last word and its wait for the answer, no exchange can survive a cut. The docs say so.
        is_last_wait = method == "wait" and key.endswith("/go")
        if cut and rank == victim and "/stop/" in key and next(uses) >= fatal_use and not is_last_wait:
            is_cut.set()
        if is_cut.is_set() and rank == victim:
            if cut == "server" and not key.endswith("/go"):
                ranks.server = None
            elif cut == "silence" and not key.endswith("/go"):
                over.wait()
            elif cut == "connection":
                raise RuntimeError("cut off")

    def on_step(rank, step):
        time.sleep(random.Random(f"{seed} {rank} {step}").random() * 0.02)
        if step == moment and rank in askers:
            ranks.agreements[rank].request()
        if ranks.told or ranks.stops:
            over.set()

    ranks = Ranks(size, before)
    stops = ranks.train(on_step, lambda rank, step: step % every == 0)
    over.set()
    return stops, moment, ranks.told


def in_parallel(function, seeds):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, seeds))


def test_ranks_stop_after_the_same_step_whenever_they_are_asked():
    for stops, moment, told in in_parallel(random_job, range(40)):
        assert (len(set(stops)), told) == (1, [])
        assert moment <= stops[0] <= moment + 5  # at the first or second read from then on


@pytest.mark.parametrize("cut", ["connection", "server", "silence"])
def test_no_rank_is_left_behind_when_the_store_is_cut_off(hasty, cut):
    for stops, _, told in in_parallel(lambda seed: random_job(seed, cut), range(24)):
        assert len(set(stops)) == 1
        assert stops[0] or told


@pytest.mark.parametrize(
    ("untracked", "reads", "reason"),
    [
        ((1, 2), lambda rank, step: True, "no answer came from ranks 1, 2"),
        ((), lambda rank, step: rank != 2, "should_stop has not been read after a step on rank 2"),
        ((), lambda rank, step: rank != 1 or step % 4 == 0, "should_stop is not read on rank 1 at the same steps"),
        ((), lambda rank, step: rank != 1 or step == 1, "should_stop is not read on rank 1 at the same steps"),
    ],
)
def test_nobody_stops_unless_all_take_part_and_asking_again_costs_nothing(monkeypatch, untracked, reads, reason):
    monkeypatch.setattr(ballot, "_SECONDS_TO_ANSWER", 2.0)
    ranks = Ranks(3, untracked=untracked)

    def ask(rank, step):
        if rank == 0 and step >= 6:
            ranks.agreements[0].request()

    assert ranks.train(ask, reads) == [None] * 3
    assert [told[: len(reason)] for told in ranks.told] == [reason]


def test_a_loop_that_reads_once_an_epoch_stops_after_its_first():
    ranks = Ranks(3)

    def ask(rank, step):
        if (rank, step) == (1, 2):
            ranks.agreements[1].request()
        if step == 3:
            wait_until(lambda: ranks.agreements[rank]._round)

    assert ranks.train(ask, lambda rank, step: step % 10 == 0) == [10] * 3


def test_without_a_store_the_program_and_the_sinks_are_told(monkeypatch, recorder, warned):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with eventbus.track(sinks=[recorder]) as run:
        run.request_stop()
        run.step()
        assert not run.should_stop

    (alert,) = recorder.state.alerts
    assert "no torch.distributed store" in alert.text
    assert (warned(), recorder.state.status) == ([f"eventbus: {alert.text}"], "finished")


def test_the_command_and_an_alert_stop_real_ranks_or_say_why_not():
    result = torchrun("""
        import threading, time, torch, torch.distributed as dist, eventbus
        from eventbus._cli.main import main

        dist.init_process_group("gloo")
        rank = dist.get_rank()

        def train(name, reads=True, **options):
            command = threading.Thread(target=main, args=(["stop", name],))
            with eventbus.track(name, sinks="jsonl:run.jsonl", start_step=100 * rank, **options) as run:
                for step in range(1, 5000):
                    if step == 3 and rank == 0 and not options:
                        run.bus.flush()
                        command.start()
                    dist.all_reduce(is_over := torch.tensor(int(name == "deaf" and step > 3 and done(command))))
                    run.step(loss=float("nan") if (rank, step) == (1, 5) and options else 1.0)
                    time.sleep(0.02)
                    if is_over or (reads and run.should_stop):
                        break
            dist.all_gather_object(steps := [None, None], step)
            assert steps == [step, step]
            if command.ident:
                command.join()

        def done(command):
            return command.ident is not None and not command.is_alive()

        train("asked")
        train("deaf", reads=rank == 0)
        train("alerted", alerts={"nonfinite": {"stop": True}})
    """)

    assert result.returncode == 0, result.stderr
    assert [line.partition("to stop. ")[2] for line in result.stdout.splitlines()] == [
        "It stops after its current step.",
        "It cannot: should_stop has not been read after a step on rank 1.",
    ]
    ends = of_kind(eventbus.read_events("run.jsonl"), "run_end")
    assert [end.status for end in ends] == ["stopped", "finished", "stopped"]


def test_the_exit_waits_for_a_thread_that_is_still_connecting_to_the_store():
    result = run_script("""
        import os, time, eventbus
        from eventbus._monitor import posts

        def connect_slowly(closing):
            closing.wait()
            time.sleep(1)
            os.write(1, b"back from torch")

        posts._connect = connect_slowly
        os.environ.update(RANK="0", WORLD_SIZE="2")
        eventbus.track(sinks=[]).finish()
    """)

    assert (result.returncode, result.stdout) == (0, "back from torch")
