from pathlib import Path

import pytest

from eventbus._support.config import plain_config


def config_in(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return plain_config(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"optimizer": {"lr": 3e-4}, "note": "é /*b*/,]", "api_key": "x"}'),
        ("a.jsonc", '{"optimizer": {"lr": 3e-4,}, // rate\r\n /* " */ "note": "é /*b*/,]", "api_key": "x",\r\n}'),
        ("a.json5", "{optimizer: {lr: .0003}, note: 'é /*b*/,]', api_key: 'x'}"),
        ("a.TOML", 'note = "é /*b*/,]"\r\napi_key = "x"  # mine\r\n[optimizer]\r\nlr = 3e-4'),
    ],
)
def test_each_format_gives_the_same_settings(name, text, encoding):
    assert config_in(name, text, encoding) == {"optimizer": {"lr": 3e-4}, "note": "é /*b*/,]", "api_key": "***"}


def test_dates_and_numbers_that_json_lacks_become_text():
    assert config_in("a.toml", "day = 2024-05-27\nat = 2024-05-27T07:32:00Z\ntime = 07:32:00\nclip = inf") == {
        "day": "2024-05-27",
        "at": "2024-05-27 07:32:00+00:00",
        "time": "07:32:00",
        "clip": "Infinity",
    }
    assert config_in("a.json", '{"a": NaN, "b": -Infinity}') == {"a": "NaN", "b": "-Infinity"}


@pytest.mark.parametrize(
    ("name", "text", "encoding", "cause"),
    [
        ("a.json", '// é\n{"password": sesame\n}', "utf-8", "it is not valid JSON or JSON5 on line 2"),
        ("a.json", "", "utf-8", "it is not valid JSON or JSON5 on line 1"),
        ("a.json", "[" * 100_000, "utf-8", "it is nested too deeply"),
        ("a.toml", "a = 1\npassword = sesame", "utf-8", "Invalid value (at line 2, column 12)"),
        ("a.json", "{}", "utf-16", "it is not in UTF-8; save it with that encoding"),
        ("a.toml", "a = 'é'", "cp1252", "it is not in UTF-8; save it with that encoding"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_its_cause_and_none_of_its_values(name, text, encoding, cause):
    with pytest.raises(ValueError, match="cannot be read") as refusal:
        config_in(name, text, encoding)

    assert str(refusal.value) == f"config file {name} cannot be read: {cause}"
