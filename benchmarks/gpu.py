"""Step time on a GPU: with no logging, with `run.step(loss=tensor)`, and with `loss.item()`."""

import tempfile
from collections.abc import Callable
from functools import partial

import torch
from measure import Cost, cost_of, on_a_terminal, side_by_side

import eventbus

STEPS = 500


def train(width: int, log: Callable[[torch.Tensor], object]) -> Cost:
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(8))).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    batch = torch.randn(1024, width, device="cuda")

    def loop() -> None:
        for _ in range(STEPS):
            loss = model(batch).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            log(loss)
        torch.cuda.synchronize()

    torch.cuda.synchronize()
    return cost_of(loop)


def with_eventbus(width: int) -> Cost:
    with (
        tempfile.TemporaryDirectory() as folder,
        on_a_terminal(),
        eventbus.track(sinks=["tqdm", f"tensorboard:{folder}"]) as run,
    ):
        return train(width, lambda loss: run.step(loss=loss))


def main() -> None:
    if not torch.cuda.is_available():
        print("skipped: there is no CUDA device")
        return
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for width in (256, 2048):  # bound by the host, then by the device
        variants = {
            "no logging": partial(train, width, lambda loss: None),
            "eventbus": partial(with_eventbus, width),
            "loss.item()": partial(train, width, torch.Tensor.item),
        }
        costs = side_by_side(variants, rounds=3)
        for name, cost in costs.items():
            ratio = cost.wall / costs["no logging"].wall
            print(f"width {width}, {name}: {cost.wall / STEPS * 1e3:.3f} ms a step, {ratio:.3f}x")


if __name__ == "__main__":
    main()
