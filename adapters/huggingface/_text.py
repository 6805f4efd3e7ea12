"""Samples from text models, encoder-decoder and causal."""

import sys
from collections.abc import Mapping
from typing import Any

from eventbus.extending import WarnOnce

_IGNORED = -100
_LONGEST_PROMPT = 512
_LONGEST_OUTPUT = 64


def check_text_model(model: Any, tokenizer: Any) -> None:
    if not getattr(model, "can_generate", lambda: False)():
        raise ValueError(
            f"samples=True needs a model that generates text, and {type(model).__name__} does not; "
            "pass a function of the model and an example instead"
        )
    if not hasattr(tokenizer, "decode"):
        raise ValueError("samples=True needs the tokenizer; pass it to the Trainer as processing_class")


def candidates_in(batch: Any, trainer: object) -> Any:
    """The part of a batch that shows what the model should say. Under DPO that is the chosen answers."""
    if not isinstance(batch, Mapping):
        return batch
    if "chosen_input_ids" in batch and "prompt_input_ids" in batch:
        join = sys.modules["torch"].cat
        ids, mask = (
            join([batch[f"prompt_{part}"], batch[f"chosen_{part}"]], 1) for part in ("input_ids", "attention_mask")
        )
        answer = join([0 * batch["prompt_attention_mask"], batch["chosen_attention_mask"]], 1)
        batch = {"input_ids": ids, "attention_mask": mask, "completion_mask": answer}
    elif any(base.__name__ == "DPOTrainer" for base in type(trainer).__mro__):  # the rejected ones follow the chosen
        batch = {name: part[: len(part) // 2] for name, part in batch.items() if getattr(part, "ndim", 0) == 2}
    if "completion_mask" in batch and "input_ids" in batch and "labels" not in batch:
        return {**batch, "labels": batch["input_ids"].masked_fill(batch["completion_mask"] == 0, _IGNORED)}
    return batch


def text_sample(tokenizer: Any, warn: WarnOnce, model: Any, example: Any) -> tuple[str, str, str | None] | None:
    if not isinstance(example, Mapping) or "input_ids" not in example:
        warn(
            "samples",
            "samples=True shows nothing, as this trainer's batches hold no input_ids. "
            "Under GRPO, use its log_completions, or pass a function as samples=",
        )
        return None
    tokens = example["input_ids"][0]
    labels = example["labels"][0] if example.get("labels") is not None else None
    real = example["attention_mask"][0].bool() if "attention_mask" in example else slice(None)
    if model.config.is_encoder_decoder:
        prompt, expected = tokens[real], labels
    else:
        prompt, expected = _split(tokens[real], tokens[real] if labels is None else labels[real])
    if not len(prompt):
        return None
    limit = _LONGEST_OUTPUT
    if expected is not None:
        expected = expected[expected != _IGNORED][:_LONGEST_OUTPUT]
        if not model.config.is_encoder_decoder:
            limit = max(1, len(expected))
    output = _generate(model, tokenizer, prompt, limit)
    texts = [None if ids is None else tokenizer.decode(ids, skip_special_tokens=True) for ids in (prompt, expected)]
    return str(texts[0]), tokenizer.decode(output, skip_special_tokens=True), texts[1]


def _split(tokens: Any, labels: Any) -> tuple[Any, Any]:
    """The prompt is what the labels leave out at the start, or else the first half."""
    scored = (labels != _IGNORED).nonzero()
    first = int(scored[0]) if len(scored) else 0
    cut = first if first > 1 else max(1, len(tokens) // 2)
    return tokens[:cut][-_LONGEST_PROMPT:], labels[cut:]


def _generate(model: Any, tokenizer: Any, prompt: Any, limit: int) -> Any:
    ids = prompt[None].to(model.device)
    padding = getattr(tokenizer, "pad_token_id", None)
    output = model.generate(
        input_ids=ids,
        attention_mask=ids.new_ones(ids.shape),
        max_new_tokens=limit,
        do_sample=False,
        num_beams=1,
        return_dict_in_generate=False,
        synced_gpus=False,
        pad_token_id=getattr(tokenizer, "eos_token_id", None) if padding is None else padding,
    )[0]
    return output if model.config.is_encoder_decoder else output[len(prompt) :]
