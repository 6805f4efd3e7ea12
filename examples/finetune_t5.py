"""Teaches google-t5/t5-small to write dates out, and shows a sample at each evaluation. A few minutes on a CPU.

pip install ".[huggingface,tensorboard]" && python examples/finetune_t5.py && tensorboard --logdir runs
"""

import datetime
import random

import transformers

import eventbus

MODEL = "google-t5/t5-small"
tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL)


def example(day: datetime.date) -> dict[str, list[int]]:
    return dict(tokenizer(f"write out: {day:%Y %m %d}", text_target=f"day {day.day} of {day:%B} in {day.year}"))


days = random.Random(0).sample(range(25_000), 1264)
data = [example(datetime.date(1950, 1, 1) + datetime.timedelta(days=day)) for day in days]
arguments = transformers.Seq2SeqTrainingArguments(
    "runs/t5-dates-checkpoints",
    num_train_epochs=2,
    per_device_train_batch_size=16,
    learning_rate=1e-3,
    eval_strategy="steps",
    eval_steps=15,
    save_strategy="no",
    report_to=[],
)
trainer = transformers.Seq2SeqTrainer(
    model,
    arguments,
    transformers.DataCollatorForSeq2Seq(tokenizer),
    train_dataset=data[:1200],
    eval_dataset=data[1200:],
    processing_class=tokenizer,
)
eventbus.attach(trainer, sinks=["auto", "tensorboard"], name="t5-dates", samples=True)
trainer.train()
