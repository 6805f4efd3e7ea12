import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventbus._support.command_settings import settings_in


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        ("--lr 0.1 --batch-size=8 --amp", {"lr": 0.1, "batch_size": 8, "amp": True}),
        ("-b 32 -m resnet -c base.yaml", {"b": 32, "m": "resnet", "c": "base.yaml"}),
        (
            "lr=1e-3 +a.b=1 ++c=false db/engine=x ~d note=",
            {"lr": 0.001, "a.b": 1, "c": False, "db/engine": "x", "note": ""},
        ),
        ("--seed -1 --shift -.5 -2e-3 --floor -inf", {"seed": -1, "shift": [-0.5, -0.002], "floor": "-inf"}),
        ("fit --sizes 64 32 data/ --splits a b", {"sizes": [64, 32], "splits": ["a", "b"]}),
        ("--tag a --tag b --amp --amp --8bit", {"tag": ["a", "b"], "amp": True, "8bit": True}),
        ("--set lr=1 depth=2", {"lr": 1, "depth": 2}),
        ("--url 'http://host/?a=b' --prompt 'a = b'", {"url": "http://host/?a=b", "prompt": "a = b"}),
        ("--amp -- --file.txt lr=2", {"amp": True, "lr": 2}),
    ],
)
def test_flags_and_assignments_are_settings(arguments, settings):
    found = settings_in(["python", "train.py", *shlex.split(arguments)])
    assert json.dumps(found) == json.dumps(settings)


@pytest.mark.parametrize("word", ["007", "1_000", "1.2.3", "3.10", "1234e56", "1e999", "nan", "1,2", "9" * 20])
def test_what_a_number_would_not_give_back_stays_as_typed(word):
    assert settings_in(["train", "--x", word, "--cuda-version=12.1"]) == {"x": word, "cuda_version": "12.1"}


@pytest.mark.parametrize(
    "start",
    [
        "",
        "./train",
        "trl sft",
        "python -m package.train",
        "python -um train",
        "python -mtrain",
        "python -c x=1",
        "/usr/bin/python3.12 -u -X importtime=2 -W ignore train.py",
        "bash -e train.sh",
        "torchrun --master-port 29500 --standalone train.py",
        "torchrun --nproc-per-node 2 -m train",
        "python -m torch.distributed.run --nproc-per-node=2 train.py",
        "accelerate launch --config_file a.yaml train.py",
        "srun -n 2 --gres=gpu:1 ./train",
        "env A=1 timeout 60 uv run --with x python train.py",
        "cargo run --release --",
    ],
)
def test_only_the_programs_own_arguments_count(start):
    assert settings_in(shlex.split(f"{start} --lr 0.5 --config base.py")) == {"lr": 0.5, "config": "base.py"}


def test_a_shells_code_is_not_read():
    assert settings_in(["bash", "-lc", "lr=1; python train.py --lr $lr | tee log"]) == {}


def test_secrets_are_masked():
    command = "train --api-key abc=def --password 1234 hub.token=swordfish99 --db=pg://me:pw@db.org/x --n_token 50257"
    assert settings_in(command.split()) == {
        "api_key": "***",
        "password": "***",
        "hub.token": "***",
        "db": "pg://***@db.org/x",
        "n_token": 50257,
    }


@given(st.lists(st.sampled_from(["python", "srun", "-m", "-c", "--", "-", "--a", "a=", ""]) | st.text(max_size=6)))
def test_any_words_give_plain_data(words):
    json.dumps(settings_in(words), allow_nan=False)
