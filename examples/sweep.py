"""One job of a sweep on handwritten digits. It saves after each epoch, and goes on from there if it is started again.

for lr in 0.3 0.03 0.003; do for seed in 1 2 3; do python examples/sweep.py --lr $lr --seed $seed; done; done
eventbus runs --seeds
"""

import argparse
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import eventbus

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.03)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--epochs", type=int, default=12)
settings = parser.parse_args()

torch.manual_seed(settings.seed)
digits = load_digits()
inputs, labels = torch.tensor(digits.data, dtype=torch.float32) / 16, torch.tensor(digits.target)
loader = DataLoader(list(zip(inputs[:1400], labels[:1400], strict=True)), 8, shuffle=True)
model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
optimizer = torch.optim.SGD(model.parameters(), settings.lr)

job = f"lr{settings.lr}-seed{settings.seed}"
folder = Path("checkpoints", job)
folder.mkdir(parents=True, exist_ok=True)
saved = sorted(folder.glob("epoch-*.pt"))
if saved:
    model.load_state_dict(torch.load(saved[-1]))

with eventbus.track(
    "digits",
    id=job,
    config=settings,
    model=model,
    monitor="val/accuracy",
    layers=True,
    start_step=len(saved) * len(loader),
) as run:
    for epoch in run.epochs(settings.epochs, start=len(saved)):
        for x, y in run.batches(loader):
            loss = cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.step(loss=loss)
        with torch.no_grad():
            logits = model(inputs[1400:])
        is_right = logits.argmax(dim=1) == labels[1400:]
        run.evaluated("val", loss=cross_entropy(logits, labels[1400:]), accuracy=is_right.float().mean())
        run.histogram("first layer", model[0].weight)
        if not is_right.all():
            run.image("mistakes", inputs[1400:][~is_right][:36].reshape(-1, 1, 8, 8), grid=True)

        # Renamed once it is whole, so that a kill leaves no half of a checkpoint.
        torch.save(model.state_dict(), folder / "draft")
        run.checkpoint_saved((folder / "draft").rename(folder / f"epoch-{epoch + 1:04}.pt"))
