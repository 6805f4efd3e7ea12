"""The cost of merging 1,024 ranks' values.

Ranks 0 and 1 are real runs, each in a process of its own, and rank 0 serves the store. A third process plays the rest.
"""

import multiprocessing
import os
import random
import resource
import sys
import time
from array import array
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch.distributed as dist
from measure import Cost, cost_of, thread_ratio, verdict

import eventbus
from eventbus._monitor import posts, store
from eventbus._monitor.packing import pack
from eventbus._monitor.tally import Place
from eventbus._state.rank_figures import LOW_IS_WORSE, MAPPED

RANKS, STEP_SECONDS, STEPS, WARM_STEPS = 1024, 0.2, 200, 25
BEAT_SECONDS, RUN_KEY = 4.0, "train-00-1"
FIGURES = dict.fromkeys((*MAPPED, *LOW_IS_WORSE, "cpu_percent", "torch_peak_gib", "tokens_per_second"), 33.333)
NAMES = [f"metric_{number}" for number in range(20)]


class Arrivals(eventbus.Sink):
    event_types = (eventbus.events.Step,)

    def __init__(self) -> None:
        self.delays: list[float] = []
        self.right = 0

    def write(self, events: Sequence[Any], state: eventbus.RunState) -> None:
        self.delays += [time.time() - each.time for each in events]
        self.right += sum(each.metrics[NAMES[0]] == each.step + (RANKS - 1) / 2 and not each.ranks for each in events)


def in_turn(ranks: Collection[int], period: float) -> Iterator[int]:
    """Each rank, when its clock reaches the next tick. With `--skewed`, their clocks differ by most of a period."""
    tick, skew = store.seconds_to_tick(period) + time.time(), 0.6 * period if "--skewed" in sys.argv else 0.01
    for rank in ranks:
        if (early := tick + skew * rank / RANKS - time.time()) > 0:
            time.sleep(early)
        yield rank


def join(rank: int, connection: Any) -> None:
    group = SimpleNamespace(group=SimpleNamespace(WORLD=Arrivals))  # any object will do for the world
    store.default_store, posts.process_group = connection.clone, lambda: group
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS))


def real_rank(rank: int, began: float, sinks: list[eventbus.Sink]) -> float:
    """Returns its share of a core."""

    def make(steps: range) -> None:
        for step in steps:
            time.sleep(max(0.0, began + step * STEP_SECONDS - time.time()))
            run.count(tokens=1000)
            run.step(dict.fromkeys(NAMES, float(step + rank)))

    with eventbus.track(sinks=sinks) as run:
        make(range(1, WARM_STEPS))
        cost = cost_of(partial(make, range(WARM_STEPS, STEPS + 1)))
    return cost.process / cost.wall


def rank_one(port: int, ready: Any, share: Any) -> None:
    join(1, dist.TCPStore("127.0.0.1", port))
    ready.wait()
    share.value = real_rank(1, time.time(), [])


def post_of(rank: int, posted: int, reached: int) -> bytes:
    rows = [
        (Place(step, "step", "", step, 0), array("d", [step + rank] * len(NAMES)).tobytes())
        for step in range(posted + 1, reached + 1)
    ]
    state = {"rank": rank, "reached": reached, "in_pass": False, "counts_from_zero": True}
    end = {"status": "finished"} if reached == STEPS else None
    return pack({**state, "end": end, "work": {"tokens": 1e3 * reached}}, {tuple(NAMES): rows})


def played_ranks(port: int, ready: Any) -> None:
    """Each makes the calls that a `Poster` and a heartbeat make. They share connections, which are slow to open."""
    shared = [dist.TCPStore("127.0.0.1", port) for _ in range(8)]
    connections = {rank: shared[rank % len(shared)] for rank in range(2, RANKS)}
    boards = {rank: store.Board(each, RUN_KEY, is_reader=False) for rank, each in connections.items()}
    posted, gap, prefix = dict.fromkeys(connections, 0), posts.gap_seconds(RANKS), f"eventbus/1/{RUN_KEY}/values"
    ready.wait()
    began = time.time()
    for turn in range(round(STEPS * STEP_SECONDS / gap) + 2):
        # Real ranks pack their posts in parallel, so this is done ahead of the tick. Their dispatchers lag a little.
        due = int((time.time() + store.seconds_to_tick(gap) - began) / STEP_SECONDS)
        reached = {rank: min(STEPS, max(0, due - random.randrange(5))) for rank in connections}
        packed, posted = {rank: post_of(rank, posted[rank], reached[rank]) for rank in connections}, reached
        for rank in in_turn(connections, gap):
            connections[rank].append(f"{prefix}/{rank // 32}", packed[rank])
            if turn % round(posts.TRUST_SECONDS / gap) == 0:
                connections[rank].add(f"{prefix}/reads", 0)
        for rank in in_turn(connections, gap / 4):  # heartbeats have ticks of their own
            if turn % round(4 * BEAT_SECONDS / gap) == 0:
                boards[rank].renew()
            if turn % round(BEAT_SECONDS / gap) == 0:
                place = {"host": "node", "step": due, "collectives": {"0": 0}, "beat": turn, "figures": FIGURES}
                phases = [turn * each for each in (4, 8, 0.01, 8, 0.5, 1, 0)]
                boards[rank].show_position(rank, {**place, "phases": phases})


def stepping(world_size: int, *, has_weight: bool) -> Cost:
    os.environ.update(RANK="0", WORLD_SIZE=str(world_size))
    metrics = dict.fromkeys(NAMES, 1.0)
    with eventbus.track(sinks=[]) as run:
        step = partial(run.step, metrics, weight=2.0) if has_weight else partial(run.step, metrics)
        step()
        return cost_of(lambda: [step() for _ in range(2000)])


def main() -> bool:
    server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    context, sink = multiprocessing.get_context("spawn"), Arrivals()
    ready, share = context.Barrier(3), context.Value("d", 1.0)
    others = [
        context.Process(target=played_ranks, args=(server.port, ready), daemon=True),
        context.Process(target=rank_one, args=(server.port, ready, share), daemon=True),
    ]
    for each in others:
        each.start()
    join(0, server)
    ready.wait()
    own = real_rank(0, time.time(), [sink])
    for each in others:
        each.join()
    met = [
        verdict("rank 0, merging", f"{own:.2%} of a core", own < 0.05, "5%"),
        verdict("another rank", f"{share.value:.2%} of a core", share.value < 0.005, "0.5%"),
        verdict("longest way to a sink", f"{max(sink.delays):.1f} s", max(sink.delays) < 5, "5 s"),
        verdict("steps with the mean of all ranks", str(sink.right), sink.right == STEPS, str(STEPS)),
    ]
    store.default_store = posts.process_group = lambda: None
    for has_weight in (False, True):
        among, alone = (partial(stepping, size, has_weight=has_weight) for size in (RANKS, 1))
        label, ratio = "a step with a weight" if has_weight else "a step", thread_ratio(among, alone, 61)
        met.append(verdict(f"{label}, against one process", f"{ratio:.2f}x", ratio < 1.1, "1x, within 10%"))
    return all(met)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * RANKS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    sys.exit(not main())
