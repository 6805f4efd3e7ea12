"""Samples from text models, encoder-decoder and causal."""

from typing import Any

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


def text_sample(tokenizer: Any, model: Any, example: dict[str, Any]) -> tuple[str, str, str | None] | None:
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
        limit = limit if model.config.is_encoder_decoder else max(1, len(expected))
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
