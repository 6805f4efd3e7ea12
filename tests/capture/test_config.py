import argparse
import dataclasses
import enum
import json
import os
from pathlib import Path

import pydantic
import pytest
import torch

import eventbus
from eventbus.events import Message, RunStart

WEBHOOK = "https://discord.com/api/webhooks/123456789012345678/" + "k" * 68


@dataclasses.dataclass
class AsDataclass:
    lr: float = 0.1


class AsModel(pydantic.BaseModel):
    lr: float = 0.1


class AsClassAttributes:
    lr = 0.1

    @property
    def device(self):
        raise AssertionError("properties must not run")


class AsSlots:
    __slots__ = ("lr",)

    def __init__(self):
        self.lr = 0.1


@pytest.mark.parametrize(
    "config",
    [
        {"lr": 0.1},
        argparse.Namespace(lr=0.1),
        AsDataclass(),
        AsModel(),
        AsClassAttributes(),
        AsClassAttributes,
        AsSlots(),
    ],
)
def test_every_kind_of_config(config):
    assert RunStart(config=config).config == {"lr": 0.1}


def test_odd_values_become_plain_data():
    class Precision(enum.Enum):
        HALF = 16

    config = {"path": Path("a/b"), "enum": Precision.HALF, "set": {2, 1}, "dtype": torch.bfloat16, 3: float("inf")}
    config |= {
        "inner": AsDataclass(),
        "tensor": torch.ones(2),
        "loss": torch.nn.MSELoss(),
        "device": torch.device("cpu"),
    }
    config["self"] = config

    assert json.loads(RunStart(config=config).model_dump_json())["config"] == {
        "path": "a/b",
        "enum": "HALF",
        "set": [1, 2],
        "dtype": "torch.bfloat16",
        "3": "Infinity",
        "inner": {"lr": 0.1},
        "tensor": [1, 1],
        "loss": "<MSELoss>",
        "device": "cpu",
        "self": "<dict>",
    }


def test_secrets_reach_no_file_and_settings_are_kept():
    secrets = {
        "hub_token": "s3cret-hub-value",
        "apiKey": "s3cret-api-value",
        "aws": {"AWS_SECRET_ACCESS_KEY": "s3cret-aws-value"},
        "notify": WEBHOOK,
        "database": "postgres://me:s3cret@db/runs",
        "wrapped": pydantic.SecretStr("s3cret-wrapped"),
    }
    settings = {"max_tokens": 512, "tokenizer": "t5", "pad_token": "<pad>", "eos_token_id": 2, "sort_key": "length"}
    settings |= {"use_auth_token": True, "push_token": None}
    run = eventbus.track(sinks=["jsonl:run.jsonl", "terminal:run.log"], config=secrets | settings)
    run.finish(error=OSError(f"POST {WEBHOOK} with s3cret-hub-value failed"))

    written = Path("run.jsonl").read_text() + Path("run.log").read_text()
    assert "s3cret" not in written
    assert "kkkk" not in written
    assert settings.items() <= next(eventbus.read_events("run.jsonl")).config.items()


def test_model_size_counts_frozen_tied_and_sharded_parameters(bus, recorder):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4, bias=False))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad = False
    model.sharded = torch.nn.Parameter(torch.empty(0, dtype=torch.bfloat16))
    model.sharded.ds_numel = 80
    model.register_buffer("scale", torch.ones(2))
    eventbus.track(bus=bus, model=model).finish()

    info = recorder.events[0].model
    assert (info.parameters, info.trainable_parameters, info.trainable_share) == (100, 96, 0.96)
    assert info.memory_bytes == 20 * 4 + 80 * 2 + 2 * 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"lr": 3e-4, "url": "http://a/*b*/,]", "api_key": "x"}'),
        ("a.jsonc", '{"lr": 3e-4, // rate\r\n /* " */ "url": "http://a/*b*/,]", "api_key": "x",\r\n}'),
        ("a.YAML", "lr: 3e-4  # rate\r\nurl: 'http://a/*b*/,]'\r\napi_key: x"),
    ],
)
def test_a_file_is_a_config(bus, recorder, name, text, encoding):
    Path(name).write_bytes(text.encode(encoding))
    eventbus.track(bus=bus, config=name).finish()

    assert recorder.events[0].config == {"lr": 3e-4, "url": "http://a/*b*/,]", "api_key": "***"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "a: !!python/object/apply:os.mkdir [made]", "could not determine a constructor"),
        ("a.json", '// one\n{"a": }', "line 2"),
        ("a.json", "[" * 100_000, "recursion"),
        ("a.yml", "- 1", "must hold a mapping"),
        ("a.py", "", "must end in"),
    ],
    ids=range(5),
)
def test_a_bad_config_file_is_refused_with_its_cause(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(ValueError, match=cause):
        eventbus.track(config=Path(name))

    assert not Path("made").exists()


SECRET = "q7" * 16


@pytest.mark.parametrize(
    "text",
    [
        "login --api-key {}",
        "Command '['x', '--hub_token', '{}']' returned 1",
        "--password={} --lr 3",
        "export AWS_SECRET_ACCESS_KEY={}",
        "--env=HF_TOKEN={}",
        "headers: {{'Authorization': 'Bearer {}'}}",
        "Authorization: Basic {}",
        '{{"api_key": "{}", "lr": 1}}',
        "x-api-key: {}",
        "https://b.example/x?X-Amz-Date=1&X-Amz-Signature={}&a=b",
        "https://b.example/x?sv=1&sig={}",
    ],
)
def test_secrets_are_masked_in_texts(text):
    assert Message(text=text.format(SECRET)).text == text.format("***")


@pytest.mark.parametrize(
    "text",
    [
        "next token: cat, loss per token: 0.31",
        "--max-tokens 512 --pad-token <pad> sort_key=length",
        "use_auth_token=True password=None",
        "the bearer shares its standard",
        "if token == expected:",
    ],
)
def test_what_is_no_secret_stays(text):
    assert Message(text=text).text == text


def test_secrets_are_masked_in_argument_lists_and_wherever_the_environments_turn_up(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "from-the-environment")
    config = {"argv": ["--lr", "3", "--api-key", "a b", "--auth", "--fast"], "env": ["DB_PASSWORD=c d"]}
    run = eventbus.track(sinks="jsonl:run.jsonl", config={**config, "acme_key": "z9" * 16, "folder": os.environ["PWD"]})
    run.finish(error=OSError("cannot log in as from-the-environment"))

    start, end = eventbus.read_events("run.jsonl")
    assert start.config["argv"] == ["--lr", "3", "--api-key", "***", "--auth", "--fast"]
    assert [start.config[name] for name in ("env", "acme_key", "folder")] == [
        ["DB_PASSWORD=***"],
        "***",
        os.environ["PWD"],
    ]
    assert end.error.message == "cannot log in as ***"


@pytest.mark.parametrize("method", ["to_dict", "items"])
def test_a_config_that_keeps_its_settings_private_is_asked_for_them(method):
    private = type("Private", (), {method: lambda self: {"lr": 0.1} if method == "to_dict" else [("lr", 0.1)]})()

    assert (RunStart(config=private).config, RunStart(config={"a": private}).config) == (
        {"lr": 0.1},
        {"a": {"lr": 0.1}},
    )


def test_a_config_that_cannot_be_read_warns_and_a_bad_file_gets_our_own_message(warned):
    eventbus.track(sinks=[], config=object()).finish()
    Path("a.json").write_text("{")
    with pytest.raises(ValueError, match=r"^config file a.json cannot be read: [^\n]*$"):
        eventbus.track(config="a.json")

    assert ["no settings were found" in text for text in warned()] == [True]
