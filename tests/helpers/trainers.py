"""One tiny model and its data, for a plain loop, Hugging Face and Lightning."""

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset


def examples(count=10, seed=0):
    inputs = torch.randn(count, 3, generator=torch.Generator().manual_seed(seed))
    return [{"x": x, "labels": x.sum()} for x in inputs]


def loader(count=10, seed=0):
    return DataLoader(examples(count, seed), batch_size=2)


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class Net(nn.Module):
    """`fault(call)` may raise, or return a factor for that training call's loss."""

    def __init__(self, fault=None, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.Dropout(dropout), nn.Linear(4, 1))
        self.fault, self.calls = fault, 0

    def forward(self, x, labels):
        logits = self.layers(x)[:, 0]
        loss = nn.functional.mse_loss(logits, labels)
        if self.training and self.fault:
            self.calls += 1
            loss = loss * (self.fault(self.calls) or 1)
        return {"loss": loss, "logits": logits}


def crash_at(call, error=RuntimeError):
    def fault(calls):
        if calls == call:
            raise error("planted")

    return fault


def same_weights(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True))


def hf_trainer(model=None, trainer=None, **arguments):
    from transformers import Trainer, TrainingArguments

    defaults = {
        "output_dir": "out",
        "per_device_train_batch_size": 2,
        "per_device_eval_batch_size": 2,
        "num_train_epochs": 2,
        "learning_rate": 0.05,
        "lr_scheduler_type": "constant",
        "optim": "sgd",
        "save_strategy": "no",
        "report_to": [],
        "use_cpu": True,
    }
    parts = {"train_dataset": examples(), "eval_dataset": examples(4, seed=1), **(trainer or {})}
    model = None if "model_init" in parts else model or Net()
    return Trainer(model, TrainingArguments(**{**defaults, **arguments}), **parts)


def lightning_trainer(package=None, **arguments):
    import lightning.pytorch

    defaults = {"max_epochs": 2, "logger": False, "enable_checkpointing": False, "enable_model_summary": False}
    return (package or lightning.pytorch).Trainer(**{**defaults, "accelerator": "cpu", **arguments})
