"""Rank 0's CPU with 1,024 simulated ranks on a real store."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from functools import partial

import rank_values
import torch.distributed as dist
from measure import cost_of, verdict

import eventbus
from eventbus._monitor import store
from eventbus.testing import Recorder

RANKS = 1024


def other_ranks(port: int, ready: "multiprocessing.synchronize.Event") -> None:
    """Each has its own connection, and beats every 10 s. All raise an alert once, and rank 700 lags."""
    boards = {rank: store.Board(dist.TCPStore("127.0.0.1", port), is_reader=False) for rank in range(1, RANKS)}
    ready.set()
    for beat in range(1000):
        for rank, board in boards.items():
            place = {"host": f"node{rank // 8}", "step": 10 * (rank != 700)}
            board.renew()
            board.show_position(rank, {**place, "collectives": {"0": 0}, "stack": "x" * 1000, "time": time.time()})
            if beat == 1:
                board.post(
                    {**place, "rank": rank, "rule": "nonfinite", "is_rule": True, "level": "error", "text": "NaN"}
                )
            time.sleep(10 / RANKS)


def rank_zero(step: Callable[[], None]) -> None:
    for _ in range(60):
        time.sleep(0.5)
        step()
    time.sleep(55)  # a stall, in which every rank's position is read


def many_ranks() -> bool:
    """This process also serves the store, as rank 0 does under `mp.spawn`."""
    server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    store.default_store = server.clone
    os.environ.update(RANK="0", WORLD_SIZE=str(RANKS))
    context, recorder = multiprocessing.get_context("spawn"), Recorder()
    others = context.Process(target=other_ranks, args=(server.port, ready := context.Event()), daemon=True)
    others.start()
    ready.wait()
    with eventbus.track(sinks=[recorder]) as run:
        cost = cost_of(partial(rank_zero, partial(run.step, loss=1.0)))
    others.kill()
    told = [alert.text.partition("\n")[0] for alert in recorder.state.alerts]
    print(*told, sep="\n")
    share = cost.process / cost.wall
    return verdict("rank 0", f"{share:.2%} of a core", share < 0.02 and "rank 700" in told[-1], "2%")


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * RANKS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    sys.exit(not all([rank_values.main(), many_ranks()]))
