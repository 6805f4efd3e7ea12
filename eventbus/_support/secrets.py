"""Recognises secrets: by the name that they are stored under, by their look, and by having seen them before."""

import os
import re
from collections.abc import Iterable, Iterator

from eventbus._support.secret_names import MAY_NAME_A_SECRET, Secrecy, is_secret, secrecy_of
from eventbus._support.text import clip, encodable

MASK = "***"

# In each alternative, the one group is the part to keep.
_LOOKS = re.compile(
    r"(/webhooks/\d+/)[\w-]+"
    r"|(apprise:\w+://)\S+"
    r"|(hooks\.slack\.com/)[\w/]+"
    r"|([?&](?i:[\w-]{0,40}(?:token|signature|credential|password)|api_?key|key|sig|AWSAccessKeyId)=)[^\s&\"']+"
    r"|(PRIVATE KEY-----)(?:[\w\s+/=\\:,]|-(?!-))+"
    r"|\b(?:((?i:bearer)\s{1,4})(?=[a-z]{0,40}[0-9A-Z._-]\S|[a-z]{20})[\w.~+/=-]{8,}"
    r"|((?i:authorization['\"]?\s?[:=,]\s?['\"]?(?:basic|bot|token)\s{1,4}))[\w.~+/=-]{6,}"
    r"|(hf_|api_org_|gh[pousr]_|gsk_|npm_|r8_|xai-|dapi)[A-Za-z0-9]{30,}[\w-]*"
    r"|(sk-|[sr]k_live_|xox[abeprs]-|xapp-|glpat-|github_pat_|wandb_v1_|nvapi-|pypi-Ag|AIza)[\w-]{20,}"
    r"|(AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(ya29\.|eyJ(?=[\w-]{8,200}\.eyJ))[\w.-]{20,}"  # Google's, and a JSON Web Token
    r"|([MNO][\w-]{22,27}\.)[\w-]{6}\.[\w-]{27,}"  # a Discord bot's
    r"|((?:bot)?\d{8,10}:)AA[\w-]{33})"  # a Telegram bot's
)
# A `Path` of a URL has lost one of its two slashes.
_ADDRESS = re.compile(r"(?:(?<=://)|(?<=\w:/)(?=[^\s/:]{1,256}:))(?:(?!://)[^\s\"]){1,1024}")
_HOST_AND_PORT = re.compile(r"(?P<host>[\w.-]+|\[[\w:]+\]):\d{1,5}")
_AT_A_HOST = re.compile(r"@[\w.-]+(?:\.[A-Za-z]{2,}|:\d{1,5})(?![^/?]*@)")
_AZURE_STORAGE = ("abfs://", "abfss://", "wasb://", "wasbs://")  # these have a container in the user's place
# `NAME=`, `"name": `, `--name `, `'--name', ` and a pair's `'name', `, each with the value after it. The value is only
# looked at, since it can hold the next name, as in `--env=TOKEN=...`.
_NAMED_VALUE = re.compile(
    r"(?<![\w.-])(?P<flag>--?)?(?P<name>[A-Za-z_][\w.-]{0,80})"
    r"(?P<link>['\"]?\s?[=:]\s?|(?(flag)(?:['\"],)? |(?!))"
    r"|['\"],\s?(?=['\"][^'\"\n]{1,4096}['\"](?:\)|\]\]|\],\s?\[)))"
    r"(?=(?P<value>'[^'\n]{1,4096}'|\"[^\"\n]{1,4096}\"|[^\s'\",;&()\[\]{}]{1,4096}"
    r"|\[(?=\s*['\"{])[^\[\]]{1,4096}\]|\{(?=\s*['\"])(?:[^{}]|\{[^{}]*\}){1,4096}\}))"
)
_YAML_HEADING = re.compile(
    r"( *)[\w-]{0,40}(?:(?:secrets|passwords|credentials|api_keys):|(?:secret|password|api_key|token): [|>][-+]?)"
)
_YAML_SECTION = re.compile(rf"(?m)^({_YAML_HEADING.pattern})(?:\r?\n\2[ -].*)+")
_LINE_OF_A_KEY = re.compile(r"\s*[A-Za-z0-9+/=]*|.*\s[A-Za-z0-9+/=]{40,}|(?:Proc-Type|DEK-Info): .*")
_NO_SECRET = re.compile(
    r"None|True|False|null|true|false|(Bearer|Basic|Bot)( \*\*\*)?|\*\*\*|--.*|=.*|[|>][-+]?"
    r"|[-+]?\d{1,5}(\.\d+)?(e[-+]?\d+)?"
)
# A shorter value could be an ordinary word or number of some other text.
_SHORTEST_REMEMBERED, _SHORTEST_MIXED_REMEMBERED = 12, 8
_MOST_REMEMBERED = 1000
_MOST_SHAPES, _LONGEST_SHAPE = 1000, 1000
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_remembered: set[str] = set()


def keep_secret(secret: str) -> None:
    """Mask this value wherever it turns up from now on, such as in a traceback.

    It needs 12 characters or more, or 8 if it mixes letters with others.
    """
    is_mixed = any(map(str.isalpha, secret)) and not secret.isalpha()
    shortest = _SHORTEST_MIXED_REMEMBERED if is_mixed else _SHORTEST_REMEMBERED
    if len(secret) >= shortest and len(_remembered) < _MOST_REMEMBERED:
        _remembered.add(secret)


def keep_environment_secret() -> None:
    """Remember the values of variables such as WANDB_API_KEY.

    A value that is an existing path, as in PWD, is skipped.
    """
    for name, value in tuple(os.environ.items()):
        if is_secret(secrecy_of(name), value) and not os.path.exists(value):
            keep_secret(value)


def without_secret_arguments(items: Iterable[object]) -> Iterator[object]:
    """The items of a command line, with the one after a flag such as `--api-key` masked."""
    flag = ""
    for item in items:
        text = item if isinstance(item, str) else ""
        name, equals, value = text.partition("=")
        if flag and text and not text.startswith("--") and is_secret(secrecy_of(flag), text):
            keep_secret(text)
            item = MASK
        elif value and " " not in name and "/" not in name and _is_secret_argument(name, value):
            keep_secret(value)
            item = f"{name}={MASK}"
        flag = text if (text.startswith("-") and not equals) or text.lower() == "authorization" else ""
        yield item


def _is_secret_argument(name: str, value: str) -> bool:
    return is_secret(secrecy_of(name), value) and not _is_setting(value)


def redact(text: str) -> str:
    """The text with every secret that can be recognised replaced by `***`."""
    for secret in tuple(_remembered):
        text = text.replace(secret, MASK)
    text = encodable(text)
    if "@" in text:
        text = _ADDRESS.sub(_without_user, text)
    text = _LOOKS.sub(lambda match: match[match.lastindex or 0] + MASK, text)
    if not MAY_NAME_A_SECRET.search(text):
        return text
    return _without_named_values(_YAML_SECTION.sub(rf"\1 {MASK}", text))


def excerpt(text: str, length: int) -> str:
    """Masked and then cut, since half of a secret is no longer recognised."""
    return clip(redact(text), length)


class LineMasker:
    """`redact` for a stream of lines, in which a secret may span several."""

    def __init__(self) -> None:
        self._secret_lines: re.Pattern[str] | None = None
        self._clean_shapes: set[bytes] = set()

    def __call__(self, line: str) -> str:
        if self._secret_lines is not None and self._secret_lines.fullmatch(line):
            return MASK if line else line
        self._secret_lines = _continuation_of_secret(line)
        # The patterns are slow, and most lines differ from an earlier one only in their digits.
        line = encodable(line)
        shape = line.encode().translate(_DIGITS_AS_ZERO)
        if shape in self._clean_shapes and not any(map(line.__contains__, tuple(_remembered))):
            return line
        masked = redact(line)
        if masked == line and len(shape) <= _LONGEST_SHAPE:
            if len(self._clean_shapes) >= _MOST_SHAPES:
                self._clean_shapes.clear()
            self._clean_shapes.add(shape)
        return masked


def _continuation_of_secret(line: str) -> re.Pattern[str] | None:
    """If this line opens a secret, the pattern that its further lines match."""
    if line.endswith("PRIVATE KEY-----") and "-----END" not in line:
        return _LINE_OF_A_KEY
    if line.endswith((":", "|", ">", "-", "+")) and (heading := _YAML_HEADING.fullmatch(line)):
        return re.compile(f"{heading[1]}[ -].*")
    return None


def _without_user(match: re.Match[str]) -> str:
    """Mask the user and password of what follows `://`. A token is often given as the user."""
    address = match[0]
    end = _end_of_user(address)
    is_public = address[:end] == "git" or address.startswith("@sha256:", end)
    if end <= 0 or is_public or match.string.endswith(_AZURE_STORAGE, 0, match.start()):
        return address
    return MASK + address[end:]


def _end_of_user(address: str) -> int:
    """Where the `@` before the host is, or -1. A password may hold `/` and `@`, and a path may hold `@` too."""
    authority = re.split("[/?#]", address, maxsplit=1)[0]
    if ":" not in authority:
        return authority.rfind("@")
    with_port = _HOST_AND_PORT.fullmatch(authority)
    if with_port and (with_port["host"] == "localhost" or not with_port["host"].isidentifier()):
        return -1
    if host := _AT_A_HOST.search(address):
        return host.start()
    return -1 if with_port else address.rfind("@")


def _without_named_values(text: str) -> str:
    parts, done = [], 0
    for match in _NAMED_VALUE.finditer(text):
        quoted = match["value"][0] in "'\"[{"
        start, end = match.span("value")
        if quoted:
            start, end = start + 1, end - 1
        if start >= done and _names_a_secret(match, text[start:end], quoted):
            if not quoted and "pass" in match["name"].lower() and text[end : end + 1] in ("&", ";", "("):
                # A password may hold punctuation.
                end += len(re.split(r"[\s'\"]", text[end : end + 200], maxsplit=1)[0])
            parts += [text[done:start], MASK]
            done = end
    return "".join([*parts, text[done:]])


def _names_a_secret(match: re.Match[str], value: str, quoted: bool) -> bool:
    secrecy = secrecy_of(match["name"])
    if not is_secret(secrecy, value) or _is_setting(value):
        return False
    if match["value"][0] in "[{":
        return secrecy is Secrecy.ALL
    # Prose has colons too, as in "next token: cat", so there a bare word is left alone.
    is_prose = ":" in match["link"] and not quoted and "pass" not in match["name"].lower()
    return not is_prose or (len(value) >= 8 and not value.isalpha())


def _is_setting(value: str) -> bool:
    return _NO_SECRET.fullmatch(value) is not None
