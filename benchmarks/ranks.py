"""Rank 0's CPU with 1,024 simulated ranks on a real store, and the cost of `sync_stop` on two real ranks."""

import multiprocessing
import os
import socket
import sys
import time
from collections.abc import Callable
from functools import partial

import torch.distributed as dist
from measure import Cost, cost_of, side_by_side, verdict

import eventbus
from eventbus._monitor import store
from eventbus._state.rank_figures import LOW_IS_WORSE, MAPPED
from eventbus.testing import Recorder

RANKS = 1024
STEPS = 2000
FIGURES = dict.fromkeys((*MAPPED, *LOW_IS_WORSE, "cpu_percent", "torch_peak_gib", "tokens_per_second"), 33.333)


def other_ranks(port: int, ready: "multiprocessing.synchronize.Event") -> None:
    """Each has its own connection, and beats every 4 s. All raise an alert once, and rank 700 lags."""
    boards = {rank: store.Board(dist.TCPStore("127.0.0.1", port), is_reader=False) for rank in range(1, RANKS)}
    ready.set()
    for beat in range(1000):
        for rank, board in boards.items():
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
            time.sleep(1 / 250)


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


def stepping(sync_stop: bool) -> Cost:
    with eventbus.track(sinks=[], sync_stop=sync_stop) as run:
        run.step()
        return cost_of(lambda: [run.step(loss=1.0) for _ in range(STEPS)])


def voting(rank: int, port: int) -> None:
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    without, with_it = side_by_side({str(each): partial(stepping, each) for each in (False, True)}, 3).values()
    if rank == 0:
        print(f"sync_stop: {with_it.wall / STEPS * 1e6:.0f} us a step, against {without.wall / STEPS * 1e6:.0f} us")


if __name__ == "__main__":
    import resource

    import torch.multiprocessing

    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * RANKS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    torch.multiprocessing.spawn(voting, (free_port,), nprocs=2)
    sys.exit(not many_ranks())
