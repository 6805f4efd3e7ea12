"""Recognises secrets, by the name that they are stored under and by their look."""

import re

MASK = "***"

_SECRET_WORDS = {"secret", "password", "passwd", "passphrase", "apikey", "credential", "credentials"}
_SECRET_LAST_WORDS = {"webhook", "authorization", "auth", "cookie", "dsn", "pwd"}
_KEY_KINDS = {"api", "access", "private", "auth", "license", "ssh", "account", "wandb", "openai", "comet"}
# A tokenizer's special tokens are settings.
_VOCABULARY = {"pad", "eos", "bos", "unk", "sep", "cls", "mask", "start", "end", "stop", "image", "special"}

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_LOOKS = re.compile(
    r"(/webhooks/\d+/)[\w-]+"
    r"|(hooks\.slack\.com/)[\w/]+"
    r"|(://[^\s/:@]{0,256}:)[^\s/@]{1,512}(?=@)"
    r"|([?&](?:token|access_token|api_key|apikey|sig|password)=)[^\s&\"']+"
    r"|\b(hf_|ghp_)[A-Za-z0-9]{30,}"
    r"|\b(sk-)[\w-]{32,}"
)
_SHORTEST_REMEMBERED = 12  # a shorter value could be an ordinary word of some other text
_remembered: set[str] = set()


def is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(name)]
    before, last = ["", "", *words][-2:]
    return (
        not _SECRET_WORDS.isdisjoint(words)
        or last in _SECRET_LAST_WORDS
        or (last == "token" and before not in _VOCABULARY)
        or (before in _KEY_KINDS and last in ("key", "keys"))
        or (before, last) == ("webhook", "url")
    )


def remember(secret: str) -> None:
    """Have `redact` mask this value wherever it turns up later, such as in a traceback."""
    if len(secret) >= _SHORTEST_REMEMBERED:
        _remembered.add(secret)


def encodable(text: str) -> str:
    """Spell out lone surrogates, which undecodable file names bring and UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def redact(text: str) -> str:
    for secret in tuple(_remembered):
        text = text.replace(secret, MASK)
    return _LOOKS.sub(lambda match: match[match.lastindex or 0] + MASK, encodable(text))
