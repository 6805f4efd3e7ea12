"""A DDP job in which one rank goes wrong: `faulty_ranks.py FRAMEWORK RANK FAULT...`, with one run for each fault.

Each run goes on until it has an alert, or for STEPS steps. ALERTS holds the rules' options as JSON.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset
from trainers import Net, examples, hf_trainer, lightning_trainer

import eventbus

STEPS, DELAY = int(os.environ.get("STEPS", "400")), 0.06


class Job(Dataset):
    def __init__(self, fault, rank):
        self.fault, self.is_faulty = fault, dist.get_rank() == rank
        self.file, self.items, self.steps = Path(f"{fault}.jsonl"), examples(), 0
        alerts = {"spike": False, "disk": False, **json.loads(os.environ.get("ALERTS", "{}"))}
        self.options = {"sinks": f"jsonl:{self.file}", "alerts": alerts, "system": float(os.environ.get("SYSTEM", "1"))}

    def __len__(self):
        return 2 * STEPS * dist.get_world_size()

    def __getitem__(self, index):
        if self.is_faulty and self.fault == "data":
            time.sleep(DELAY / 2)
        if self.is_faulty and self.fault == "hang" and self.steps == 10:
            print("about to hang", end="")
            time.sleep(600)
        return self.items[index % len(self.items)]

    def forward(self, call):
        self.steps = call
        time.sleep(DELAY if self.is_faulty and self.fault == "computing" else 0.005)
        if self.is_faulty and self.fault in ("kill", "freeze") and call == 10:
            time.sleep(1.5)  # so that it has been heard from
            os.kill(os.getpid(), signal.SIGKILL if self.fault == "kill" else signal.SIGSTOP)

    def after_step(self):
        """Returns whether to stop."""
        if self.fault == "saving":  # always on rank 0, at every step, and unreported
            time.sleep(0 if dist.get_rank() else 2 * DELAY)
            return self.steps >= 50
        if self.fault == "late kill":
            time.sleep(0.15)  # so that it has been heard from
            return self.steps >= 10
        is_told = torch.tensor(int(self.file.exists() and '"rule":"straggler"' in self.file.read_text()))
        if self.steps % 10 == 0:
            dist.all_reduce(is_told)
            return bool(is_told)
        return False


def with_buffer(model):
    """DDP broadcasts buffers as a forward pass begins, so ranks wait for each other there too."""
    model.register_buffer("mean", torch.zeros(1))
    return model


def loop(job):
    model = torch.nn.parallel.DistributedDataParallel(with_buffer(Net(job.forward)))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with eventbus.track(job.fault, **job.options) as run:
        for batch in run.batches(DataLoader(job, 2, sampler=range(2 * STEPS))):
            loss = model(**batch)["loss"]
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            run.step(loss=loss)
            if job.after_step():
                break
        if job.is_faulty and job.fault == "late kill":
            os.kill(os.getpid(), signal.SIGKILL)


def lightning(job):
    from lightning.pytorch import Callback
    from lightning_modules import Module

    class Late(Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = job.after_step()

    trainer = lightning_trainer(devices=dist.get_world_size(), strategy="ddp", max_epochs=1, limit_val_batches=0)
    eventbus.attach(trainer, **job.options)
    trainer.callbacks.append(Late())
    trainer.fit(with_buffer(Module(0.01, fault=job.forward)), DataLoader(job, 2))


def huggingface(job):
    from transformers import TrainerCallback

    class Late(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop |= job.after_step()

    arguments = {"num_train_epochs": 1, "ddp_backend": "gloo", "learning_rate": 0.01, "gradient_accumulation_steps": 2}
    trainer = hf_trainer(with_buffer(Net(job.forward)), {"train_dataset": job}, **arguments)
    trainer.model_accepts_loss_kwargs = True  # so that it gathers the ranks' token counts, as for a language model
    trainer.model.forward = lambda x, labels, **_: Net.forward(trainer.model, x, labels)
    eventbus.attach(trainer, **job.options)
    trainer.add_callback(Late())
    trainer.train()


def main(frameworks, faulty, *faults):
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    for framework in frameworks.split(","):
        os.makedirs(framework, exist_ok=True)
        os.chdir(framework)
        for fault in faults:
            globals()[framework](Job(fault, int(faulty)))
        os.chdir("..")


def forked(env, *arguments):
    """The same as a child of a fork server, which spares each rank its imports."""
    os.environ.update(env)
    os.dup2(os.open(f"errors-{env['RANK']}", os.O_WRONLY | os.O_CREAT), 2)
    with open(f"output-{env['RANK']}", "w") as sys.stdout:
        main(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
