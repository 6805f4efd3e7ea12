from pathlib import Path

import pytest

import eventbus
from eventbus._run.origin import find_origin
from eventbus._support import secrets
from eventbus._support.config import plain_config
from eventbus.events import Message, RunStart
from eventbus.sinks._remote.failures import Unusable
from eventbus.sinks._remote.service import Service

SECRET = "q7Zx7Lm4Vb9Rt2Kp8Wd3"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    """A value that one place has masked would be masked in all the others."""
    monkeypatch.setattr(secrets, "_MOST_REMEMBERED", 0)
    monkeypatch.setattr(secrets, "_remembered", set())


def everywhere(name, value):
    """What is recorded of a setting in a config, on a command line and in messages."""
    command = find_origin(with_git=False, command=[f"--{name}", str(value), f"{name}={value}"]).command
    texts = [f"{name}={value}", f"--{name} {value}", repr({name: value})]
    return [str(RunStart(config={name: value}).config), *command[1:], *(Message(text=text).text for text in texts)]


@pytest.mark.parametrize(
    ("names", "value"),
    [
        ("api_key_2 api_key_openai apiKey2 OPENAI_API_KEYS secretkey accesskey github_pat secrets.wandb", "sesame"),
        ("HF_TOKEN_WRITE authtoken token token_2 hub-token passwords password1 PGPASSWORD clientsecret", "sesame"),
        ("acme_token acmetoken", "open-sesame"),
        ("ACME_TOKEN_WRITE acme_key_2 acme_pat pad_token api_key_name tokens", SECRET),
    ],
)
def test_a_secret_is_masked_by_its_name(names, value):
    assert [text for name in names.split() for text in everywhere(name, value) if value in text] == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_token", 50257),
        ("ntoken", 256000),
        ("max_tokens", 1000000),
        ("tokens_per_second", 123456.7),
        ("eos_token_id", 128001),
        ("api_token_limit", 200000),
        ("placeholder_token", "my_cat_toy_1"),
        ("initializer_token", "cat"),
        ("trigger_token", "sks"),
        ("tool_token", "<|python_tag|>"),
        ("tokenizer", "meta-llama/Llama-3.1-8B-Instruct"),
        ("tokenizer_revision", "0e9e39f249a16976918f6564b8830bc894c89659"),
        ("token_pooling", "attention_weighted"),
        ("hf_token_path", "/home/me/hf"),
        ("api_key_env", "OPENAI_API_KEY"),
        ("hf_dataset_name_for_the_training_split", "glue"),
        ("patience", 3),
    ],
)
def test_a_setting_stays_readable(name, value):
    assert [text for text in everywhere(name, value) if "***" in text] == []


def test_all_under_a_secret_name_is_masked_and_all_of_a_special_token_is_kept():
    kept = {"eot_token": {"content": "<eot>", "id": 7}, "additional_special_tokens": ["<a>", "extra_id_0"]}
    config = {"secrets": {"wandb": "a", "db": {"pin": 1234}}, "passwords": ["b"], "keys": {"acme": SECRET}}

    assert RunStart(config=config | kept).config == {
        "secrets": {"wandb": "***", "db": {"pin": "***"}},
        "passwords": ["***"],
        "keys": {"acme": "***"},
        **kept,
    }


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("{'secrets': {'a': 'b', 'c': {'d': 'e'}}, 'lr': 1}", "{'secrets': {***}, 'lr': 1}"),
        ("passwords=['a', 'b'] lr=1", "passwords=[***] lr=1"),
        ("job:\n  secrets:\n    a: b\n    c: d\n  lr: 1", "job:\n  secrets: ***\n  lr: 1"),
        ("db:\n  password: |-\n    a\n    b\n  lr: 1", "db:\n  password: |- ***\n  lr: 1"),
        ("OrderedDict([('api_key', 'k'), ('opt', 'sgd')])", "OrderedDict([('api_key', '***'), ('opt', 'sgd')])"),
        ('[["api_key", "k"], ["password", "k"]]', '[["api_key", "***"], ["password", "***"]]'),
        ("columns=['token', 'label']", "columns=['token', 'label']"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIEow+/\nAB==\n-----END", "-----BEGIN RSA PRIVATE KEY-----***-----END"),
    ],
)
def test_a_section_of_secrets_is_masked_in_a_text(text, masked):
    assert Message(text=text).text == masked


@pytest.mark.parametrize("user", ["t0ken", "t0ken:", ":pw", "me:pw", "me:a/b", "me:a@b", "me@a.invalid:a@b/c#d?e"])
@pytest.mark.parametrize("rest", ["db.invalid/x", "db.invalid/x@v1", "db:5432", "db/x", "10.0.0.1/x", "[::1]:80/x"])
def test_the_user_part_of_a_url_is_masked(user, rest):
    assert everywhere("place", f"https://{user}@{rest}") == everywhere("place", f"https://***@{rest}")
    assert Message(text=f"at x://{user}@{rest}, ask me@a.invalid").text == f"at x://***@{rest}, ask me@a.invalid"


@pytest.mark.parametrize(
    "text",
    [
        "git@github.com:x/y",
        "C:/Users/me@a.invalid/x:y",
        "git+ssh://git@github.com:22/x/y.git@v1",
        "ssh://git@github.com:x/y",
        "https://example.invalid/@me",
        "hf://datasets/x/y@main/train.csv",
        "http://localhost:8000/?mail=me@a.invalid",
        "http://mlflow:5000/models/x@champion",
        "docker://ubuntu:22.04@sha256:0e9e39f2",
        "abfss://data@account.dfs.core.windows.net/x",
        '{"url":"http://a:1","mail":"me@a.invalid"}',
        'print(f"token={token}", secrets[name])',
    ],
)
def test_an_address_with_no_secret_stays(text):
    assert Message(text=text).text == text


@pytest.mark.parametrize(
    ("start", "rest"),
    [
        *((start, "aB3" * 12) for start in ("hf_", "ghu_", "github_pat_", "sk-", "wandb_v1_", "AIza", "xoxb-", "dapi")),
        ("AKIA", "AB12" * 4),
        ("eyJ", "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"),
        ("M" + "Tk4" * 8 + ".", "Gabcde." + "aB3" * 12),
        ("123456789:", "AA" + "aB3" * 11),
    ],
)
def test_a_known_shape_of_token_is_masked_under_any_name(start, rest):
    assert everywhere("note", start + rest) == everywhere("note", f"{start}***")
    assert rest not in str(everywhere("note", start + rest))


def test_pairs_are_judged_by_their_names_and_a_path_like_its_url():
    config = {"env": [("api_key", "k"), ("n_token", 5)], "columns": ["token", "label"], "at": Path("s3://me:k@host/x")}

    assert plain_config(config) == config | {"env": [["api_key", "***"], ["n_token", 5]], "at": "s3:/***@host/x"}


def test_a_variable_that_is_listed_by_name_and_value_is_judged_by_that_name():
    variables = [{"name": "API_KEY", "value": "made-up-0123"}, {"name": "LR", "value": "0.1"}]

    assert [each["value"] for each in plain_config({"env": variables})["env"]] == ["***", "0.1"]


def test_a_short_password_is_masked_in_an_error_and_a_plain_word_is_not(recorder, monkeypatch):
    monkeypatch.setattr(secrets, "_MOST_REMEMBERED", 10)
    config = {"password": "Tr0ub4dor&3", "db_password": "postgres"}
    with pytest.raises(ValueError, match="refused"), eventbus.track(sinks=[recorder], config=config):
        raise ValueError("postgres refused " + config["password"])

    assert recorder.state.end.error.message == "postgres refused ***"


def test_a_long_argument_is_masked_before_it_is_cut():
    address = f"https://user:{SECRET}@example.org"

    assert SECRET[:8] not in find_origin(with_git=False, command=[f"{'x' * 1970} {address}"]).command[0]


def test_a_services_error_is_masked_before_it_is_cut(warned):
    service = Service("mlflow", 0, shortest_pause=0, longest_pause=0)
    service.note_failure(Unusable(f"{'x' * 370} https://user:{SECRET}@example.org"))

    with pytest.raises(ConnectionError) as raised:
        service.raise_if_off()
    assert [SECRET[:8] in text for text in (*warned(), str(raised.value))] == [False, False]
