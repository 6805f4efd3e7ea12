import weakref

import pytest
import torch
import transformers
from support import of_kind
from tokenizers import Tokenizer, models, pre_tokenizers
from trainers import Stream, hf_trainer, same_weights

import eventbus

WORDS = ["<pad>", "<end>", "one", "two", "three", "four", "five", "six"]


@pytest.fixture
def tokenizer():
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")


def causal():
    torch.manual_seed(0)
    sizes = {"vocab_size": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=1))


def trainer_for(model, tokenizer, example):
    parts = {"train_dataset": [example] * 4, "eval_dataset": Stream([example] * 3), "processing_class": tokenizer}
    return hf_trainer(model, parts, eval_strategy="epoch", optim="adamw_torch", num_train_epochs=15, learning_rate=0.02)


@pytest.mark.parametrize(
    ("labels", "prompt", "rest"),
    [
        ([-100, -100, -100, 5, -100], "one two three", "four"),
        ([2, 3, 4, 5, -100], "one two", "three four"),
    ],
)
def test_a_causal_model_continues_the_prompt(bus, recorder, tokenizer, labels, prompt, rest):
    example = {"input_ids": [2, 3, 4, 5, 0], "attention_mask": [1, 1, 1, 1, 0], "labels": labels}
    trainer = trainer_for(causal(), tokenizer, example)
    eventbus.attach(trainer, bus=bus, samples=True)
    trainer.train()
    unwatched = trainer_for(causal(), tokenizer, example)
    unwatched.train()

    samples = of_kind(recorder.events, "sample")
    assert (len(samples), samples[-1].input, samples[-1].output, samples[-1].expected) == (15, prompt, rest, rest)
    assert same_weights(trainer.model, unwatched.model)


def test_an_encoder_decoder_under_seq2seq_trainer(bus, recorder, tokenizer):
    sizes = {"vocab_size": 8, "d_model": 32, "d_ff": 32, "d_kv": 8, "num_layers": 1, "num_heads": 2}
    torch.manual_seed(0)
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(**sizes, decoder_start_token_id=0, dropout_rate=0.0)
    )
    data = [{"input_ids": [2, 3, 1], "labels": [6, 7, 1, -100]}] * 8
    arguments = transformers.Seq2SeqTrainingArguments(
        "out", max_steps=40, learning_rate=0.02, predict_with_generate=True, report_to=[], use_cpu=True
    )
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    trainer = transformers.Seq2SeqTrainer(model, arguments, collator, data, data)
    eventbus.attach(trainer, bus=bus, samples=True)
    trainer.train()
    trainer.evaluate()

    (sample,) = of_kind(recorder.events, "sample")
    assert (sample.input, sample.output, sample.expected) == ("one two", "five six", "five six")


def test_a_sharded_model_is_left_alone(bus, recorder, tokenizer, warned):
    trainer = trainer_for(causal(), tokenizer, {"input_ids": [2, 3], "labels": [2, 3]})
    next(trainer.model.parameters()).ds_numel = 128
    eventbus.attach(trainer, bus=bus, samples=True)
    trainer.evaluate()
    trainer.evaluate()

    assert of_kind(recorder.events, "sample") == []
    assert ["sharded" in warning for warning in warned()] == [True]


def test_a_function_gets_one_random_example_and_may_fail(recorder, warned):
    trainer = hf_trainer()
    eventbus.attach(trainer, [recorder], samples=lambda model, example: (example["labels"].item(), model.training))
    inputs = set()
    for _ in range(12):
        trainer.evaluate()
        inputs.add(recorder.state.sample.input)
    assert 1 < len(inputs) <= 4
    assert recorder.state.sample.output == "False"

    eventbus.attach(trainer, [recorder], samples=lambda model, example: 1 / 0)
    trainer.evaluate()
    assert (recorder.state.status, "ZeroDivisionError" in warned()[0]) == ("finished", True)


def test_what_cannot_give_samples_is_refused_before_training():
    with pytest.raises(ValueError, match="Net does not"):
        eventbus.attach(hf_trainer(), samples=True)
    with pytest.raises(ValueError, match="tokenizer"):
        eventbus.attach(hf_trainer(causal()), samples=True)


def test_picking_an_example_keeps_no_batch_alive(bus):
    batches, alive = [], []

    def note(module, args, inputs):
        alive.append(sum(batch() is not None for batch in batches))
        batches.append(weakref.ref(inputs["x"]))

    trainer = hf_trainer(eval_accumulation_steps=1)
    trainer.model.register_forward_pre_hook(note, with_kwargs=True)
    eventbus.attach(trainer, bus=bus, samples=lambda model, example: None)
    trainer.evaluate()

    assert alive == [0, 0]
