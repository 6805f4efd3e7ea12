"""A small character-level language model, with accumulation, mixed precision, checkpoints and resume.

    python examples/custom_trainer.py
    torchrun --nproc-per-node 2 examples/custom_trainer.py

Kill it and start it again, and it resumes from its last checkpoint. It learns from Python's own help texts.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import nn

import eventbus
from eventbus.adapters import pytorch as helpers

CONTEXT, WIDTH = 64, 64


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(128, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, 128)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, text.device)
        hidden = self.layers(self.tokens(text[:, :-1]) + self.places.weight, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).transpose(1, 2), text[:, 1:])


def micro_batches(rows: torch.Tensor, args: argparse.Namespace, done: int) -> Iterator[torch.Tensor]:
    """Each depends only on its number and the rank, so a resumed run sees the same data."""
    for number in range(done * args.accumulate, args.steps * args.accumulate):
        generator = torch.Generator().manual_seed(number * helpers.world_size() + helpers.rank())
        yield rows[torch.randint(len(rows), (args.batch_size,), generator=generator)]


@torch.no_grad()
def evaluate(run: eventbus.Run, model: Model, rows: torch.Tensor) -> None:
    shard = rows[helpers.rank() :: helpers.world_size()]
    with helpers.evaluating(model), run.evaluation("val") as val:
        for text in val.batches(shard.split(32)):
            val.add(loss=model(text), weight=len(text))


def save(run: eventbus.Run, state: dict[str, object], path: Path) -> None:
    if helpers.is_rank_zero():
        path.parent.mkdir(parents=True, exist_ok=True)
        run.begin_checkpoint()
        torch.save({**state, "run_id": run.id}, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
        run.checkpoint_saved(path)


def train(args: argparse.Namespace, device: torch.device) -> None:
    helpers.seed_everything(0)
    corpus = torch.tensor(list("".join(topics.values()).encode("ascii", "ignore")), device=device)
    rows = corpus.unfold(0, CONTEXT + 1, CONTEXT)
    model = Model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), args.learning_rate)
    step, run_id = 0, None
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        step, run_id = saved["step"], saved.get("run_id")
    parallel = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    mixed = device.type == "cuda" and torch.cuda.is_bf16_supported()

    with eventbus.track(
        "language-model",
        id=run_id,
        sinks=["auto", "tensorboard"],
        total_steps=args.steps,
        start_step=step,
        model=model,
        config=args,
        alerts={"nonfinite": {"stop": True}},
    ) as run:
        for number, text in enumerate(run.batches(micro_batches(rows[201:], args, step)), 1):
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
                loss = parallel(text)
            (loss / args.accumulate).backward()
            run.add(loss=loss)
            run.count(tokens=text[:, 1:].numel())
            if number % args.accumulate:
                continue
            grad_norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            run.step(grad_norm=grad_norm)
            step += 1
            if step % args.save_every == 0:
                evaluate(run, model, rows[:201])
                save(
                    run,
                    {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step},
                    args.checkpoint,
                )
            if run.should_stop:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--accumulate", type=int, default=2)
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--save-every", type=int, default=100)
    parser.add_argument("--checkpoint", type=Path, default=Path("runs/language-model.pt"))
    device = torch.device(f"cuda:{helpers.local_rank()}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(parser.parse_args(), device)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
