"""Tells from a name, such as `api_key_2` or `n_token`, whether the value under it is a secret."""

import re
from enum import IntEnum
from functools import lru_cache


class Secrecy(IntEnum):
    """Which values under a name are secrets."""

    NONE = 0
    IF_RANDOM = 1
    """Only one that looks random, as under `sort_key` or `eos_token`."""
    UNLESS_PLAIN = 2
    """Any but a number, a short word or a marker such as `<eot>`, as under `acme_token`."""
    ALL = 3


MAY_NAME_A_SECRET = re.compile(r"secret|pass|key|cred|webhook|auth|cookie|dsn|pwd|token|pat(?![a-z])", re.IGNORECASE)

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ISSUERS = (
    "api|access|secret|private|o?auth|bearer|refresh|session|license|ssh|account|signing|encryption|bot|hub|wandb"
    "|openai|comet|anthropic|hf|huggingface|aws|azure|gemini|neptune|github|gitlab|gh|slack|discord|telegram"
)
_VOCABULARY = (
    "pad|eos|bos|eot|unk|sep|cls|mask|start|end|stop|image|special|placeholder|initializer|instance|class|modifier"
    "|per|next|last|first|target"
)
# These patterns read a name as lower-case words with `_` around each, and without its digits.
_SECRET = re.compile(
    r"(secret|password|passwd|passphrase|credential)s?_"
    r"|_(webhook(_url)?|authorization|auth|cookie|dsn|pwd|creds)_$"
    r"|_(db|sql|mysql|pg|redis|smtp|mail|proxy|user|admin|ftp)_pass_$"
    r"|^_token_$"
)
_ISSUED = re.compile(rf"_({_ISSUERS})_?(keys?|token|pat)_|apikey_")
_ABOUT_A_SECRET = re.compile(r"_(path|file|dir|env|var|name|header|type|ids?|url|limit|budget|count|len|length|size)_$")
_OF_A_VOCABULARY = re.compile(rf"_({_VOCABULARY})_?token_$")
_DOUBTFUL = re.compile(r"_(keys?|pat)_|tokens?_")

_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{16})[\w+=-]{20,}", re.ASCII)
_PLAIN = re.compile(r"[-+]?[\d_.]{1,15}(e[-+]?\d+|[kKMBT])?|\s*[<\[].{0,60}[>\]]\s*|\W*[^\W\d]{0,7}\W*")


@lru_cache(maxsize=1024)
def secrecy_of(name: str) -> Secrecy:
    words = f"_{'_'.join(_WORDS.findall(name)).lower()}_"
    if _SECRET.search(words) or (_ISSUED.search(words) and not _ABOUT_A_SECRET.search(words)):
        return Secrecy.ALL
    if words.endswith("token_") and not _OF_A_VOCABULARY.search(words):
        return Secrecy.UNLESS_PLAIN
    return Secrecy.IF_RANDOM if _DOUBTFUL.search(words) else Secrecy.NONE


def is_secret(secrecy: Secrecy, value: str) -> bool:
    if secrecy is Secrecy.IF_RANDOM:
        return _RANDOM.fullmatch(value[:200]) is not None
    if secrecy is Secrecy.UNLESS_PLAIN:
        return _PLAIN.fullmatch(value[:200]) is None
    return secrecy is Secrecy.ALL
