"""What logging CUDA values costs: a call beside `.item()` on an idle device, and a CUDA-graph step beside none."""

import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial

import torch
from measure import Cost, cost_of, side_by_side, verdict

import eventbus

Metrics = Mapping[str, torch.Tensor]


def timed(step: Callable[[], Metrics], steps: int, log: Callable[[Metrics], object]) -> Cost:
    def loop() -> None:
        for _ in range(steps):
            log(step())
        torch.cuda.synchronize()

    log(step())  # the first use of a kernel waits for the device
    torch.cuda.synchronize()
    return cost_of(loop)


def with_eventbus(step: Callable[[], Metrics], steps: int) -> Cost:
    with (
        tempfile.TemporaryDirectory() as folder,
        eventbus.track(sinks=[f"tensorboard:{folder}"]) as run,
    ):
        batches = run.batches(range(steps + 1))  # so that the timing of data waits is counted too
        return timed(lambda: (next(batches), step())[1], steps, run.step)


def items(metrics: Metrics) -> dict[str, float]:
    return {name: value.item() for name, value in metrics.items()}


def ratio(step: Callable[[], Metrics], steps: int, baseline: Callable[[Metrics], object]) -> float:
    variants = {"baseline": partial(timed, step, steps, baseline), "eventbus": partial(with_eventbus, step, steps)}
    costs = side_by_side(variants, rounds=3)
    return costs["eventbus"].wall / costs["baseline"].wall


def call_ratio(count: int) -> float:
    metrics = {f"m{number}": torch.rand((), device="cuda") for number in range(count)}
    return ratio(lambda: metrics, 2000, items)


def graph_step() -> Callable[[], Metrics]:
    """A small transformer's whole step, which gives its loss and 144 gradient norms."""
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, batch_first=True, norm_first=True)
    model = torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False).cuda().bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True, capturable=True)
    batch = torch.randn(8, 128, 256, device="cuda", dtype=torch.bfloat16)

    def step() -> Metrics:
        loss = model(batch).float().square().mean()
        optimizer.zero_grad(set_to_none=False)
        loss.backward()
        norms = {name: each.grad.norm(dtype=torch.float32) for name, each in model.named_parameters()}
        optimizer.step()
        return {"loss": loss.detach(), **norms}

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = step()
    return lambda: (graph.replay(), outputs)[1]


def main() -> bool:
    if not torch.cuda.is_available():
        print("skipped: there is no CUDA device")
        return True
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    few, many, step = call_ratio(3), call_ratio(145), ratio(graph_step(), 500, lambda metrics: None)
    return (
        verdict("3 values, against .item()", f"{few:.2f}x", few <= 1.3, "1.3x")
        & verdict("145 values, against .item()", f"{1 / many:.1f}x less", many <= 0.2, "5x")
        & verdict("a CUDA-graph step with 145 values", f"{step - 1:+.1%}", step <= 1.03, "+3%")
    )


if __name__ == "__main__":
    sys.exit(not main())
