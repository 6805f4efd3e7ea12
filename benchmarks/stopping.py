"""What being ready to stop costs: a step on one of several ranks, and the store with 1,024 idle ranks."""

import multiprocessing
import os
import sys
import time
from functools import partial

import torch.distributed as dist
from measure import Cost, cost_of, thread_ratio, verdict
from rank_values import in_turn

import eventbus
from eventbus._monitor import store
from eventbus._run.ballot import Ballot, seconds_between_looks

RANKS = 1024
CONNECTIONS = 16
STEPS = 20_000


def stepping(world_size: int) -> Cost:
    os.environ.update(RANK="0", WORLD_SIZE=str(world_size))
    with eventbus.track(sinks=[], folder=False) as run:
        run.step()
        return cost_of(lambda: [run.step(loss=1.0) or run.should_stop for _ in range(STEPS)])


def idle_ranks(port: int, ready: "multiprocessing.synchronize.Event") -> None:
    ballots = [Ballot(dist.TCPStore("127.0.0.1", port), rank, RANKS, "run") for rank in range(CONNECTIONS)]
    ready.set()
    while True:
        for rank in in_turn(range(RANKS), seconds_between_looks(RANKS)):
            ballots[rank % CONNECTIONS].is_called()


if __name__ == "__main__":
    server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    context = multiprocessing.get_context("spawn")
    others = context.Process(target=idle_ranks, args=(server.port, ready := context.Event()), daemon=True)
    others.start()
    ready.wait()
    idle = cost_of(partial(time.sleep, 2 * seconds_between_looks(RANKS)))
    others.kill()
    share = idle.process / idle.wall
    store.default_store = server.clone
    ratio = thread_ratio(partial(stepping, 2), partial(stepping, 1), 41)
    verdicts = [
        verdict("the store", f"{share:.2%} of a core", share < 0.005, "0.5%"),
        verdict("a step and should_stop, against one process", f"{ratio:.2f}x", ratio < 1.1, "1.1x"),
    ]
    sys.exit(not all(verdicts))
