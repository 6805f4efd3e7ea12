"""Real gloo ranks, started as `srun` does: rank 0 serves the store, and nobody ends a rank for another's death."""

import json
import multiprocessing
import os
import socket
from pathlib import Path

import pytest
from faulty_ranks import forked
from support import free_port, of_kind

import eventbus

HOST = socket.gethostname()


def run_job(frameworks, faulty, *faults, awaited=(0, 1), **alerts):
    """Returns the exit code and the errors of each awaited rank."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["faulty_ranks", "lightning_modules", "transformers.trainer"])
    env = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    env.update(ALERTS=json.dumps(alerts), LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
    ranks = [
        context.Process(target=forked, args=({**env, "RANK": n, "LOCAL_RANK": n}, frameworks, faulty, *faults))
        for n in "01"
    ]
    for each in ranks:
        each.start()
    try:
        for rank in awaited:
            ranks[rank].join(300)
        return [ranks[rank].exitcode for rank in awaited], [Path(f"errors-{rank}").read_text() for rank in awaited]
    finally:
        for each in ranks:
            each.kill()
            each.join()


def recorded(kind, path):
    return of_kind(eventbus.read_events(f"{path}.jsonl"), kind)


@pytest.mark.parametrize(("frameworks", "faulty"), [("loop,lightning,huggingface", 1), ("loop", 0)])
def test_a_slow_rank_is_named_with_its_cause_and_rank_zeros_saving_is_not(frameworks, faulty):
    codes, errors = run_job(frameworks, faulty, "data", "computing", "saving", straggler={"seconds": 2, "factor": 3})

    assert codes == [0, 0], errors
    for framework in frameworks.split(","):
        for cause in ("data", "computing"):
            texts = [alert.text.partition(":")[0] for alert in recorded("alert", f"{framework}/{cause}")]
            assert texts == [f"slow {cause} on rank {faulty} on {HOST}"], framework
        assert recorded("run_end", f"{framework}/computing")[0].system["straggler_seconds"] > 0
        assert recorded("alert", f"{framework}/saving") == []
        figures = recorded("system_stats", f"{framework}/data")[-1]
        assert figures.metrics["worst_rank/data_wait_percent"] == faulty
        assert figures.by_rank["data_wait_percent"][faulty] > figures.by_rank["data_wait_percent"][1 - faulty]


@pytest.mark.parametrize("faulty", [0, 1])
def test_a_hung_rank_is_named_and_then_all_ranks_are_aborted(faulty):
    codes, errors = run_job("loop", faulty, "hang", stall={"seconds": 5, "abort": True})

    (alert,), (end,) = recorded("alert", "loop/hang"), recorded("run_end", "loop/hang")
    assert f"ank {faulty} on {HOST} in the loader" in alert.text.splitlines()[0]
    assert (codes, end.status, end.error.type) == ([1, 1], "failed", "Stalled"), errors
    assert Path(f"output-{faulty}").read_text() == "about to hang"


@pytest.mark.parametrize(("fault", "status"), [("kill", "failed"), ("late kill", "unknown")])
def test_a_killed_rank_is_named(fault, status):
    run_job("loop", 1, fault)

    (alert,), (end,) = recorded("alert", f"loop/{fault}"), recorded("run_end", f"loop/{fault}")
    assert (alert.rule, alert.rank, end.status, end.error.type) == ("crash", 1, status, "RankLost")
    assert end.error.message.startswith(f"rank 1 on {HOST} stopped answering")


@pytest.mark.parametrize(
    ("fault", "words"), [("kill", "rank 0 on {} is out of reach"), ("freeze", "from rank 0 on {}")]
)
def test_rank_one_names_a_rank_zero_that_cannot_speak(fault, words):
    codes, (errors,) = run_job("loop", 0, fault, awaited=[1], stall={"seconds": 4, "abort": True})

    assert codes == [1]
    assert words.format(HOST) in errors
