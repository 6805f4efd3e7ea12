"""Rank 0's CPU with 1,024 simulated ranks on a real store."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from functools import partial

import torch.distributed as dist
from measure import cost_of, verdict
from rank_values import BEAT_SECONDS, FIGURES, RANKS, RUN_KEY, in_turn

import eventbus
from eventbus._monitor import store
from eventbus.testing import Recorder


def other_ranks(port: int, ready: "multiprocessing.synchronize.Event") -> None:
    """Each beats every 4 s. All raise an alert once, and rank 700 lags. Connections are slow to open, so few are."""
    shared = [dist.TCPStore("127.0.0.1", port) for _ in range(16)]
    boards = {rank: store.Board(shared[rank % len(shared)], RUN_KEY, is_reader=False) for rank in range(1, RANKS)}
    ready.set()
    for beat in range(1000):
        for rank in in_turn(boards, BEAT_SECONDS):
            board = boards[rank]
            place = {"host": f"node{rank // 8}", "step": 10 * (rank != 700)}
            if beat < 2 or not beat % 4:
                board.renew()
            shown = {**place, "collectives": {"0": 0}, "beat": beat, "figures": FIGURES}
            shown["phases"] = [beat * each for each in (4, 8, 2 if rank == 700 else 0.01, 8, 0.5, 1, 0)]
            if beat > 7:
                shown.update(place="in the loader" if rank == 700 else "in all_reduce", stack="x" * 1000)
            board.show_position(rank, shown)
            if beat == 1:
                board.post(
                    {**place, "rank": rank, "rule": "nonfinite", "is_rule": True, "level": "error", "text": "NaN"}
                )


def rank_zero(step: Callable[[], None]) -> None:
    for _ in range(60):
        time.sleep(0.5)
        step()
    time.sleep(55)  # a stall, in which every rank shows its stack


def many_ranks() -> bool:
    """This process also serves the store, as rank 0 does under `mp.spawn`."""
    server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    store.default_store = server.clone
    os.environ.update(RANK="0", WORLD_SIZE=str(RANKS))
    context, recorder = multiprocessing.get_context("spawn"), Recorder()
    recorder.min_interval = 1.0  # as the default sinks have
    ready = context.Event()
    others = context.Process(target=other_ranks, args=(server.port, ready), daemon=True)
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
    sys.exit(not many_ranks())
