"""The texts that say what an attempt's code was, masked and capped."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from eventbus._support.git import Changes
from eventbus._support.secret_names import MAY_NAME_A_SECRET, Secrecy, is_secret, secrecy_of
from eventbus._support.secrets import MASK, redact

SCRIPT_BYTES, FILE_BYTES, DIFF_BYTES = 200_000, 100_000, 500_000
_MOST_PACKAGES = 5000

_PRIVATE_FILE = re.compile(r"\.env\b|[._]netrc|\.(npmrc|pypirc|pgpass|s3cfg|pem|key|envrc)\b|\bid_(rsa|[a-z]*dsa|ed\d)")
# How source gives a name a value, beyond what `redact` knows: `["NAME"] = "x"`, `("NAME", "x")` and `name: str = "x"`.
_LITERAL = re.compile(
    r"(?<![\w-])(?P<name>[\w-]{1,80})"
    r"""(['"]\]\s*=|['"],(\s*type=\w+,)?(\s*default=)?|(:[\w \[\]|]{1,40}| *)=)[\s(]{0,80}[bfr]?"""
    r"""(?P<quote>['"])(?P<value>[^'"\n]{6,4096})(?=(?P=quote))"""
)
_INSTALLED = re.compile(r"(?P<name>[^-]+)(-(?P<version>[^-]+).*)?\.(dist|egg)-info")


def script_text(source: bytes) -> str:
    """`source` need only be a byte longer than the cap."""
    text = _masked(_whole_lines(source, SCRIPT_BYTES))
    if len(source) > SCRIPT_BYTES:
        text += _note(f"cut here, as the script is over {SCRIPT_BYTES:,} bytes")
    return text


def diff_text(changes: Changes) -> str:
    """Empty if git found no changes, or no commit."""
    if not changes.commit or (changes.is_whole and not changes.patch):
        return ""
    parts, size = [_note(f"changes since commit {changes.commit}")], 0
    for patch in re.split(rb"(?m)^(?=diff --git )", changes.patch)[1:]:
        parts.append(_file_text(patch))
        size += len(parts[-1].encode())
        if size > DIFF_BYTES:
            return "".join(parts[:-1]) + _note(f"cut here, as the changes are over {DIFF_BYTES:,} bytes")
    if not changes.is_whole:
        parts.append(_note("cut here, as git failed, took too long or had too much to say"))
    return "".join(parts)


def _file_text(patch: bytes) -> str:
    lines = _whole_lines(patch, FILE_BYTES).split("\n")[:-1]
    if not lines:
        return ""
    left_out = _note(f"left out, as it may hold secrets: {redact(lines[0].removeprefix('diff --git '))}")
    if _is_private(lines[0]):
        return left_out
    # Without the column of signs, the lines look as they do in the file.
    signs = [line[:1] if line[:1] in "+- " else "" for line in lines]
    masked = _masked("\n".join(line[len(sign) :] for sign, line in zip(signs, lines, strict=True))).split("\n")
    if len(masked) != len(lines):  # a private key, or a section of secrets
        return left_out
    text = "".join(f"{sign}{line}\n" for sign, line in zip(signs, masked, strict=True))
    if len(patch) > FILE_BYTES:
        text += _note(f"cut here, as this file's changes are over {FILE_BYTES:,} bytes")
    return text


def _is_private(header: str) -> bool:
    stems = [part.lstrip(".").partition(".")[0] for part in re.split(r'[/" ]', header)]
    return bool(_PRIVATE_FILE.search(header)) or any(secrecy_of(stem) is Secrecy.ALL for stem in stems)


def packages_text(folders: Iterable[str]) -> str:
    """From the names of the packages' folders: `importlib.metadata` would hold the interpreter far longer."""
    found: dict[str, str] = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            for match in filter(None, map(_INSTALLED.fullmatch, os.listdir(folder))):
                name = re.sub(r"[_.]+", "-", match["name"]).lower()
                version = match["version"] or _version_in(Path(folder, match[0], "PKG-INFO"))
                found.setdefault(name, f"{name}=={version}\n" if version else f"{name}\n")  # the first is imported
    lines = [found[name] for name in sorted(found)[:_MOST_PACKAGES]]
    if len(found) > _MOST_PACKAGES:
        lines.append(_note(f"cut here, as there are over {_MOST_PACKAGES:,} packages"))
    return "".join(lines)


def _version_in(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        if match := re.search(r"(?m)^Version: (\S+)", path.read_text(errors="replace")):
            return match[1]
    return None


def _whole_lines(data: bytes, most_bytes: int) -> str:
    """Half of a secret would not be recognised."""
    if len(data) > most_bytes:
        data = data[: data.rfind(b"\n", 0, most_bytes) + 1]
    return data.decode(errors="replace")


def _masked(text: str) -> str:
    if MAY_NAME_A_SECRET.search(text):
        text = _LITERAL.sub(_without_value, text)
    return redact(text)


def _without_value(match: re.Match[str]) -> str:
    if match["value"].startswith("--") or not is_secret(secrecy_of(match["name"]), match["value"]):
        return match[0]
    return match[0].removesuffix(match["value"]) + MASK


def _note(text: str) -> str:
    return f"# eventbus: {text}\n"
