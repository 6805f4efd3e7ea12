"""How a run's name is written as the name of a file or folder."""

import hashlib
import os
import re
from pathlib import Path

from eventbus._support.warn import WarnOnce

FOLDER_VARIABLE = "EVENTBUS_DIR"
# TensorBoard reads a folder's files in the order of their names, and so of their stamps.
OWN_BOARD_FILE = re.compile(
    r"events\.out\.tfevents\.(?P<stamp>\d+)\.(?P<run>\w{12})-(?P<first>\w{12})-(?P<attempt>\w{12}\.\w+)"
)
_LONGEST_BYTES = 120
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]")  # `Path` keeps only one of the two slashes
_warn_once = WarnOnce()


def default_folder() -> Path:
    """Where runs are recorded and looked for, unless something says otherwise."""
    return Path(os.environ.get(FOLDER_VARIABLE) or "runs").expanduser()


def spare_folder(root: Path) -> Path:
    """For when `root` cannot be written. Each root has its own, so that two projects' runs stay apart."""
    from platformdirs import user_data_path

    digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:8]
    return user_data_path("eventbus") / f"{file_stem(root.parent.name)}-{digest}"


def file_stem(name: str) -> str:
    """The name as one path component. Different names can give the same one, as "a b" and "a/b" do."""
    kept = "".join(character if character.isalnum() or character in "-_.=+@" else "_" for character in name)
    stem = kept.strip(".").encode()[:_LONGEST_BYTES].decode(errors="ignore") or "run"
    # UTF-8 on disk whatever the locale, so that jobs on differently set-up nodes agree.
    return os.fsdecode(stem.encode())


def run_stem(name: str, id: str) -> str:
    """For a run's own folder or file."""
    return f"{file_stem(name)}-{file_stem(id)[:60]}"


def target_path(target: object) -> Path | str | None:
    """A sink's target as a `Path`. One that ends in a slash stays a text, since `Path` would drop the slash."""
    if target is not None and not isinstance(target, str | os.PathLike):
        raise ValueError(f"it must be a path, not {type(target).__name__}")
    return target if target is None or (isinstance(target, str) and target.endswith(("/", os.sep))) else Path(target)


def local_path(target: str | os.PathLike[str]) -> Path:
    """Absolute, because the program may change directory later."""
    path = Path(target).expanduser().absolute()
    if (match := _URL.match(os.fspath(target))) is not None:
        _warn_once(path, f"{match[1]}:// is a URL, but only local files can be written; they are at {path}")
    return path
