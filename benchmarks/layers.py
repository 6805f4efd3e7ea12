"""What `layers=True` adds to a small transformer's training, on a GPU if there is one."""

import sys
import time
from statistics import median

import torch
from measure import verdict

import eventbus

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EVERY = 100


def main() -> bool:
    """Steps that measure and steps that do not take turns in one run, as 1% is less than two runs differ by."""
    layer = torch.nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False).to(DEVICE)
    optimizer, batch = torch.optim.AdamW(model.parameters(), 1e-5), torch.randn(4, 16, 64, device=DEVICE)
    seconds = []
    with eventbus.track(sinks=[], model=model, layers=2) as run:
        for _ in range(400):
            start = time.perf_counter()
            loss = model(batch).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.step(loss=loss)
            run.bus.flush()  # so that the background threads' share, and the device's, is counted
            seconds.append(time.perf_counter() - start)
    plain, measuring = median(seconds[::2]), median(seconds[1::2])
    added = (measuring - plain) / EVERY / plain
    figure = f"{(measuring - plain) * 1e3:.1f} ms a measurement, {added:.2%} of {plain * 1e3:.0f} ms steps"
    return verdict(f"144 parameters on the {DEVICE}", figure, added < 0.01, "1%")


if __name__ == "__main__":
    sys.exit(not main())
