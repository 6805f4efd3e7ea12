"""How a run's name is written as the name of a file or folder."""

import hashlib
import os
import re
from pathlib import Path

DEFAULT_FOLDER = Path("runs")
_LONGEST_BYTES = 120
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]")  # `Path` keeps only one of the two slashes


def file_stem(name: str) -> str:
    """The name as one path component. Different names can give the same one, as "a b" and "a/b" do."""
    kept = "".join(character if character.isalnum() or character in "-_.=+@" else "_" for character in name)
    stem = kept.strip(".").encode()[:_LONGEST_BYTES].decode(errors="ignore") or "run"
    # UTF-8 on disk whatever the locale, so that jobs on differently set-up nodes agree.
    return os.fsdecode(stem.encode())


def file_stems(name: str) -> tuple[str, str]:
    """The plain stem, and one that is this name's alone, for when another name has taken the plain one."""
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:10]
    return file_stem(name), f"{file_stem(name)}-{digest}"


def run_stem(name: str, id: str) -> str:
    """For a folder in which each run has a file of its own."""
    return f"{file_stem(name)}-{file_stem(id)[:60]}"


def target_path(target: object) -> Path | str | None:
    """A sink's target as a `Path`. One that ends in a slash stays a text, since `Path` would drop the slash."""
    if target is not None and not isinstance(target, str | os.PathLike):
        raise ValueError(f"it must be a path, not {type(target).__name__}")
    return target if target is None or (isinstance(target, str) and target.endswith(("/", os.sep))) else Path(target)


def url_warning(target: Path | str) -> str | None:
    """What to tell a user who gave a URL where a path belongs."""
    if (match := _URL.match(os.fspath(target))) is None:
        return None
    return f"{match[1]}:// is a URL, but only local files can be written; they are at {Path(target).absolute()}"
