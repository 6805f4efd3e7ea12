"""Random programs for SummaryWriter and wandb, as source. No two values are equal, so each can be traced."""

import itertools
import random
from typing import NamedTuple

# Each tag, and its name in the record if its writer is for training or for no split.
TAGS = {
    "loss": "loss",
    "lr": "lr",
    "train/acc": "acc",
    "val_loss": "val/loss",
    "Score/val": "val/Score",
    "test/f1": "test/f1",
}
WANDB_NAMES = {"loss": "loss", "lr": "lr", "val.acc": "val/acc", "test_f1": "test/f1", "opt.norm.max": "opt/norm/max"}


class Meant(NamedTuple):
    run: str
    name: str
    step: int | None


class Programs:
    def __init__(self):
        self.lines = []
        self.meant = {}
        """By value."""
        self.maybe_requeued = set()
        """The folders that two processes write to, or whose files look as if they did."""
        self._values = itertools.count(0.5)

    def _value(self, run, name, step):
        value = next(self._values)
        self.meant[value] = Meant(run, name, step)
        return value

    def add_writers(self, seed):
        dice = random.Random(seed)
        library = dice.choice(["torch_board", "tensorboardX"])
        folders = [_Folder(f"tb/{seed}/{name}", library, dice) for name in "abc"[: dice.randint(1, 3)]]
        for _ in range(dice.randint(2, 8)):
            folder = dice.choice(folders)
            if dice.random() < 0.15:
                self._in_child(dice.choice([folder, _Folder(f"tb/{seed}/child-{len(self.lines)}", library, dice)]))
                continue
            self.lines += self._stretch(folder)
            if dice.random() < 0.5:
                self.lines += folder.close()
        for folder in folders:
            self.lines += folder.close()

    def _in_child(self, folder):
        if "child" not in folder.path:
            self.maybe_requeued.add(folder.path)
        parents, folder.writers = folder.writers, {}
        body = [*self._stretch(folder), *folder.close()]
        folder.writers = parents
        self.lines += ["def child():", *(f"    {line}" for line in body), "in_child(child)"]

    def _stretch(self, folder):
        dice, lines = folder.dice, folder.open(len(self.lines))
        if folder.step and dice.random() < 0.25:
            folder.step = dice.randrange(folder.step)
            if folder.library == "tensorboardX":  # its files do not name their process
                self.maybe_requeued.add(folder.path)
        for _ in range(dice.randint(1, 5)):
            folder.step += dice.choice([0, 1, 1, 1, 10])
            lines += [self._call(folder) for _ in range(dice.randint(1, 3))]
        return lines

    def _call(self, folder):
        dice, step = folder.dice, folder.step
        split, writer = dice.choice(list(folder.writers.items()))
        prefix, kind = "val/" if split == "val" else "", dice.random()
        if kind < 0.1:
            return f"{writer}.add_scalar('free', {self._value(folder.path, f'{prefix}free', None)})"
        if kind < 0.25:
            main = dice.choice(["parts", "by/layer"])
            values = {tag: self._value(folder.path, f"{prefix}{main}/{tag}", step) for tag in ("x", "y_1")}
            return f"{writer}.add_scalars({main!r}, {values}, {step})"
        if kind < 0.3 and not prefix:
            values = {tag: self._value(folder.path, name, step) for tag, name in (("train", "Top"), ("val", "val/Top"))}
            return f"{writer}.add_scalars('Top', {values}, {step})"
        if kind < 0.35:
            score = self._value(folder.path, f"{prefix}hparam/score", None)
            return f"{writer}.add_hparams({{'depth': {dice.randint(1, 2)}}}, {{'hparam/score': {score}}})"
        tag = dice.choice(["loss", "lr"] if prefix else list(TAGS))
        return f"{writer}.add_scalar({tag!r}, {self._value(folder.path, prefix + TAGS[tag], step)}, {step})"

    def add_wandb(self, seed):
        dice, name = random.Random(seed), f"wandb-{seed}"
        self.lines.append(f"wandb.init(name={name!r}, config={{'seed': {seed}, 'size': 0}}, reinit='finish_previous')")
        has_axis, gives_steps, step = dice.random() < 0.4, dice.choice([0, 0.5, 1]), 0
        if has_axis:
            self.lines.append("wandb.define_metric('val.*', step_metric='update')")
        for update in range(100, 100 * dice.randint(3, 30), 100):
            step += dice.choice([0, 1, 1, 7])
            arguments = {"step": step} if dice.random() < gives_steps else {}
            if dice.random() < 0.3:
                arguments["commit"] = dice.random() < 0.3
            data = {"update": update} if has_axis and dice.random() < 0.7 else {}
            for key in dice.sample(list(WANDB_NAMES), dice.randint(1, 3)):
                *outer, last = key.split(".")
                inner = data
                for each in outer:
                    inner = inner.setdefault(each, {})
                inner[last] = self._value(name, WANDB_NAMES[key], None if has_axis else arguments.get("step"))
            self.lines.append(f"wandb.log({data}, **{arguments})")
            if dice.random() < 0.1:
                self.lines.append(f"wandb.config.update({{'size': {update}}}, allow_val_change=True)")
        if dice.random() < 0.7:
            self.lines.append("wandb.finish()")


class _Folder:
    def __init__(self, path, library, dice):
        self.path, self.library, self.dice = path, library, dice
        self.splits = dice.choice([[""], [""], ["train", "val"], ["", "val"]])
        self.writers = {}
        self.step = 0

    def open(self, number):
        if self.writers:
            return []
        self.writers = {split: f"writer_{number}_{split}" for split in self.splits}
        # Within one second, tensorboardX would write over its earlier file.
        return [
            f"{writer} = {self.library}.SummaryWriter('{self.path}/{split}', filename_suffix='-{number}')"
            for split, writer in self.writers.items()
        ]

    def close(self):
        writers, self.writers = self.writers, {}
        return [f"{writer}.close()" for writer in writers.values()]
