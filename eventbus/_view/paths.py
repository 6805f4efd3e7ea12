"""How a run's name is written as the name of a file or folder."""

import hashlib
import os
import re
from pathlib import Path

from eventbus._support.warn import WarnOnce
from eventbus._view.urls import Place, shown_url, url_in

FOLDER_VARIABLE = "EVENTBUS_DIR"
# TensorBoard reads a folder's files in the order of their names, and so of their stamps.
OWN_BOARD_FILE = re.compile(
    r"events\.out\.tfevents\.(?P<stamp>\d+)\.(?P<run>\w{12})-(?P<first>\w{12})-(?P<attempt>\w{12}\.\w+)"
)
_LONGEST_BYTES = 120
_warn_once = WarnOnce()


def default_folder() -> Place:
    """Where runs are recorded and looked for, unless something says otherwise."""
    given = os.environ.get(FOLDER_VARIABLE) or "runs"
    return url_in(given) or Path(given).expanduser()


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
    """A sink's target as a `Path`. A URL, or one that ends in a slash, stays a text, since `Path` would change it."""
    if target is not None and not isinstance(target, str | os.PathLike):
        raise ValueError(f"it must be a path, not {type(target).__name__}")
    if target is None or (isinstance(target, str) and target.endswith(("/", os.sep))):
        return target
    return url_in(target) or Path(target)


def local_path(target: str | os.PathLike[str]) -> Path:
    """Absolute, because the program may change directory later."""
    path = Path(target).expanduser().absolute()
    if (url := url_in(target)) is not None:
        path = Path(shown_url(url)).absolute()
        _warn_once(path, f"{shown_url(url)} is a URL, but this has to be a local file; it is at {path}")
    return path
