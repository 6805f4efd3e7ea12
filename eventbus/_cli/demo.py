"""`eventbus demo`: trains a small network on scikit-learn's digits."""

from dataclasses import dataclass

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import eventbus

Loader = DataLoader[tuple[torch.Tensor, ...]]


@dataclass
class Settings:
    epochs: int
    batch_size: int = 8
    learning_rate: float = 3e-3
    seed: int = 0


def train(sinks: list[str], epochs: int) -> None:
    settings = Settings(epochs)
    torch.manual_seed(settings.seed)
    torch.set_num_threads(1)  # the model is too small to gain from more
    training, validation, test = _loaders(settings.batch_size)
    model = _network()
    optimizer = torch.optim.AdamW(model.parameters(), settings.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(training))

    with eventbus.track("digits", sinks=sinks, model=model, config=settings, monitor="val/accuracy", mode="max") as run:
        for _ in run.epochs(epochs):
            model.train()
            for images, labels in run.batches(training):
                loss, accuracy = _score(model(images), labels)
                optimizer.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                optimizer.step()
                run.step(loss=loss, accuracy=accuracy, learning_rate=schedule.get_last_lr()[0])
                schedule.step()
            _evaluate(run, model, validation)
            if run.should_stop:
                break
        _predict(run, model, test)


@torch.no_grad()
def _evaluate(run: eventbus.Run, model: nn.Module, loader: Loader) -> None:
    model.eval()
    with run.evaluation("val") as evaluation:
        for images, labels in evaluation.batches(loader):
            loss, accuracy = _score(model(images), labels)
            evaluation.add(loss=loss, accuracy=accuracy, weight=len(labels))


@torch.no_grad()
def _predict(run: eventbus.Run, model: nn.Module, loader: Loader) -> None:
    guessed, expected = [], []
    with run.prediction("test") as prediction:
        for images, labels in prediction.batches(loader):
            logits = model(images)
            prediction.add(accuracy=_score(logits, labels)[1], weight=len(labels))
            guessed += logits.argmax(dim=1).tolist()
            expected += labels.tolist()
    run.sample("the first 24 test images", *(" ".join(map(str, digits[:24])) for digits in (guessed, expected)))


def _score(logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return nn.functional.cross_entropy(logits, labels), (logits.argmax(dim=1) == labels).float().mean()


def _network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(32 * 4 * 4, 10),
    )


def _loaders(batch_size: int) -> tuple[Loader, Loader, Loader]:
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(digits.target)
    parts = torch.randperm(len(labels)).tensor_split([1200, 1500])
    training, validation, test = (TensorDataset(images[part], labels[part]) for part in parts)
    return DataLoader(training, batch_size, shuffle=True), DataLoader(validation, 4), DataLoader(test, 4)
