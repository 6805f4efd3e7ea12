"""What timing the phases for the `straggler` rule costs a step, on one of several ranks.

Two whole runs differ by more than this on a shared machine. So the timing is measured around a backward pass that does
nothing, with a clock that moves as the real steps would, and is then set against the real step.
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from measure import Cost, cost_of, side_by_side, verdict

from eventbus._capture.devices import Devices
from eventbus._monitor.waits import Waits

BATCHES = 20_000


def real_step(width: int) -> float:
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4)))
    )
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(32, width)

    def train() -> None:
        for _ in range(20):
            model(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    return side_by_side({"": partial(cost_of, train)}, 5)[""].thread / 20


def empty_steps(step_seconds: float, *, is_timed: bool) -> Cost:
    now = 0.0
    waits = Waits(lambda: now, Devices())
    if is_timed:
        waits.time_phases()

    def loop() -> None:
        nonlocal now
        for _ in range(BATCHES):
            waits.begin()
            waits.end(counts=True)
            torch.autograd.backward(())
            now += step_seconds

    cost = cost_of(loop)
    waits.settle()
    return cost


def share_of(step_seconds: float) -> bool:
    variants: dict[str, Callable[[], Cost]] = {
        str(each): partial(empty_steps, step_seconds, is_timed=each) for each in (False, True)
    }
    without, with_it = side_by_side(variants, 5).values()
    added = (with_it.thread - without.thread) / BATCHES
    share = added / step_seconds
    return verdict(
        f"a step of {step_seconds * 1e3:.1f} ms", f"{added * 1e6:.1f} us, {share:.3%}", share < 0.005, "0.5%"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    steps = [real_step(width) for width in (64, 256, 1024)]
    torch.autograd.backward = lambda *_, **__: None
    sys.exit(not all([*map(share_of, steps)]))
