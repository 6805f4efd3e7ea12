from collections import OrderedDict
from pathlib import Path

import pytest
import yaml

from eventbus._support.config import plain_config


def config_in(text):
    Path("a.yaml").write_text(text)
    return plain_config("a.yaml")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("!!python/tuple [0.9, 1e-8]", [0.9, 1e-8]),
        ("!ref results/<lr>", "results/<lr>"),
        ("!PLACEHOLDER", "!PLACEHOLDER"),
        ("!!python/name:torch.nn.ReLU ''", "torch.nn.ReLU"),
        ("!new:torch.nn.Linear {size: !ref <n>}", {"_target_": "torch.nn.Linear", "size": "<n>"}),
        ("&a !!python/object:x.Y {me: *a, api_key: k}", {"_target_": "x.Y", "me": "<dict>", "api_key": "***"}),
        ("!!python/object/apply:os.mkdir [made]", {"_target_": "os.mkdir", "_args_": ["made"]}),
        ("!!python/object/apply:pathlib.PosixPath ['https:', 'me:k@host', x]", "https:/***@host/x"),
        ("!!omap [lr: 1, password: k]", {"lr": 1, "password": "***"}),
        ("!!pairs [lr: 1, password: k]", [["lr", 1], ["password", "***"]]),
        ("!options {<<: {b: 1}, !!python/tuple [1, 2]: 3}", {"b": 1, "(1, 2)": 3}),
    ],
)
def test_a_tag_gives_plain_data_and_runs_nothing(text, value):
    assert config_in(f"a: {text}") == {"a": value}
    assert not Path("made").exists()


def test_a_dumped_namespace_is_a_config():
    assert config_in("!!python/object:argparse.Namespace\nlr: 0.1") == {"_target_": "argparse.Namespace", "lr": 0.1}


def test_a_dumped_ordered_dict_is_a_config():
    config = OrderedDict(lr=0.1, secrets=OrderedDict(a="k"), none=OrderedDict(), db={"password": "k"})

    assert config_in(yaml.dump(config)) == {"lr": 0.1, "secrets": {"a": "***"}, "none": {}, "db": {"password": "***"}}


def test_a_second_document_is_refused_in_a_whole_sentence():
    with pytest.raises(ValueError, match=r"expected a single document in the stream, but found another .* line 2"):
        config_in("a: 1\n---\nb: 2")


@pytest.mark.parametrize("value", ["*sesame", "!sesame!x", "!!int sesame", "!!bool sesame", "'sesame", "sesame: a: b"])
def test_an_error_quotes_no_value(value):
    with pytest.raises(ValueError, match="cannot be read") as refusal:
        config_in(f"password: {value}")

    assert "sesame" not in str(refusal.value)
