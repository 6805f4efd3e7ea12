"""Recognises secrets: by the name that they are stored under, by their look, and by having seen them before."""

import os
import re
from collections.abc import Iterable, Iterator

from eventbus._support.text import encodable

MASK = "***"

_SECRET_WORDS = {"secret", "password", "passwd", "passphrase", "apikey", "credential", "credentials"}
_SECRET_LAST_WORDS = {"webhook", "authorization", "auth", "cookie", "dsn", "pwd"}
_PASS_KINDS = {"db", "sql", "mysql", "pg", "redis", "smtp", "mail", "proxy", "user", "admin", "ftp"}
_KEY_KINDS = {"api", "access", "private", "auth", "license", "ssh", "account", "signing", "encryption"}
_KEY_KINDS |= {"wandb", "openai", "comet", "anthropic", "hf", "aws", "azure", "gemini", "neptune"}
# A tokenizer's special tokens are settings.
_VOCABULARY = {"pad", "eos", "bos", "unk", "sep", "cls", "mask", "start", "end", "stop", "image", "special"}
_VOCABULARY |= {"per", "next", "last", "first", "target"}

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_RANDOM_LOOKING = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{16})[A-Za-z0-9+=-]{24,}")
# In each alternative, the one group is the part to keep.
_LOOKS = re.compile(
    r"(/webhooks/\d+/)[\w-]+"
    r"|(apprise:\w+://)\S+"
    r"|(hooks\.slack\.com/)[\w/]+"
    r"|(://[^\s/:@]{0,256}:)[^\s/@]{1,512}(?=@)"
    r"|((?i:[?&](?:[\w-]{0,40}(?:token|signature|credential|password)|api_?key|key|sig|AWSAccessKeyId)=))[^\s&\"']+"
    r"|\b((?i:bearer)\s{1,4})(?=[a-z]{0,40}[0-9A-Z._-]\S|[a-z]{20})[\w.~+/=-]{8,}"
    r"|\b((?i:authorization['\"]?\s?[:=,]\s?['\"]?(?:basic|bot|token)\s{1,4}))[\w.~+/=-]{6,}"
    r"|\b(hf_|ghp_|gho_|ghs_|github_pat_)[A-Za-z0-9_]{30,}"
    r"|\b(sk-|xox[abp]-|glpat-)[\w-]{20,}"
)
_MAY_NAME_A_SECRET = re.compile(r"secret|pass|key|credential|webhook|auth|cookie|dsn|pwd|token", re.IGNORECASE)
# `NAME=`, `"name": `, `--name ` and `'--name', `, each with the value after it. The value is only looked at,
# since it can hold the next name, as in `--env=TOKEN=...`.
_NAMED_VALUE = re.compile(
    r"(?<![\w.-])(?P<flag>--?)?(?P<name>[A-Za-z_][\w.-]{0,80})"
    r"(?P<link>['\"]?\s?[=:]\s?|(?(flag)(?:['\"],)? |(?!)))"
    r"(?=(?P<value>'[^'\n]{1,4096}'|\"[^\"\n]{1,4096}\"|[^\s'\",;&()\[\]{}]{1,4096}))"
)
_NO_SECRET = re.compile(
    r"None|True|False|null|true|false|(Bearer|Basic|Bot)( \*\*\*)?|\*\*\*|--.*|=.*|[-+]?\d{1,5}(\.\d+)?(e[-+]?\d+)?"
)
_SHORTEST_REMEMBERED = 12  # a shorter value could be an ordinary word of some other text
_MOST_REMEMBERED = 1000
_remembered: set[str] = set()


def is_secret(name: str, value: object = "") -> bool:
    """Whether a value stored under this name is a secret. Under a name such as `acme_key`, its look decides."""
    words = [word.lower() for word in _WORDS.findall(name)]
    before, last = ["", "", *words][-2:]
    return (
        not _SECRET_WORDS.isdisjoint(words)
        or last in _SECRET_LAST_WORDS
        or (last == "pass" and before in _PASS_KINDS)
        or last.endswith("password")
        or (last == "token" and before not in _VOCABULARY)
        or (before in _KEY_KINDS and last in ("key", "keys"))
        or (before, last) == ("webhook", "url")
        or (last == "key" and isinstance(value, str) and _RANDOM_LOOKING.fullmatch(value[:200]) is not None)
    )


def keep_secret(secret: str) -> None:
    """Mask this value wherever it turns up from now on, such as in a traceback. It needs 12 characters or more."""
    if len(secret) >= _SHORTEST_REMEMBERED and len(_remembered) < _MOST_REMEMBERED:
        _remembered.add(secret)


def keep_environment_secret() -> None:
    """Remember the values of variables such as WANDB_API_KEY.

    A value that is an existing path, as in PWD, is skipped.
    """
    for name, value in tuple(os.environ.items()):
        if _MAY_NAME_A_SECRET.search(name) and is_secret(name, value) and not os.path.exists(value):
            keep_secret(value)


def without_secret_arguments(items: Iterable[object]) -> Iterator[object]:
    """The items of a command line, with the one after a flag such as `--api-key` masked."""
    flag = ""
    for item in items:
        text = item if isinstance(item, str) else ""
        name, equals, value = text.partition("=")
        if flag and text and not text.startswith("--") and is_secret(flag, text):
            keep_secret(text)
            item = MASK
        elif value and " " not in name and "/" not in name and is_secret(name, value) and not _is_setting(value):
            keep_secret(value)
            item = f"{name}={MASK}"
        flag = text if (text.startswith("-") and not equals) or text.lower() == "authorization" else ""
        yield item


def redact(text: str) -> str:
    """The text with every secret that can be recognised replaced by `***`."""
    for secret in tuple(_remembered):
        text = text.replace(secret, MASK)
    text = _LOOKS.sub(lambda match: match[match.lastindex or 0] + MASK, encodable(text))
    return _without_named_values(text) if _MAY_NAME_A_SECRET.search(text) else text


def _without_named_values(text: str) -> str:
    parts, done = [], 0
    for match in _NAMED_VALUE.finditer(text):
        quoted = match["value"][0] in "'\""
        start, end = match.start("value") + quoted, match.end("value") - quoted
        if start >= done and _names_a_secret(match, text[start:end], quoted):
            if not quoted and "pass" in match["name"].lower() and text[end : end + 1] in ("&", ";", "("):
                # A password may hold punctuation.
                end += len(re.split(r"[\s'\"]", text[end : end + 200], maxsplit=1)[0])
            parts += [text[done:start], MASK]
            done = end
    return "".join([*parts, text[done:]])


def _names_a_secret(match: re.Match[str], value: str, quoted: bool) -> bool:
    if _is_setting(value) or not is_secret(match["name"], value):
        return False
    # Prose has colons too, as in "next token: cat", so there a bare word is left alone.
    is_prose = ":" in match["link"] and not quoted and "pass" not in match["name"].lower()
    return not is_prose or (len(value) >= 8 and not value.isalpha())


def _is_setting(value: str) -> bool:
    return _NO_SECRET.fullmatch(value) is not None
