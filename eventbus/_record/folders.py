"""The names in a record: `<name>-<id>/attempt-<number>.jsonl`."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from eventbus import events as ev
from eventbus._state.attempts import suffixed
from eventbus._state.settings import fingerprint
from eventbus._view.paths import file_stem, run_stem

IMPORT_NOTE = ".imported"
_OWNER, _SETTINGS = ".run-", ".settings-"
_LONG_ID = 50
_SUFFIXED = re.compile(r"(.+)-[0-9a-f]{6}")


def attempt_path(folder: Path, number: int) -> Path:
    return folder / f"attempt-{number}.jsonl"


def beside_attempt(event_file: Path, suffix: str) -> Path:
    """Where the attempt's other files are, also once its events have been gzipped."""
    return event_file.with_name(event_file.name.removesuffix(".gz")).with_suffix(suffix)


def folder_of_run(root: Path, name: str, id: str, first_attempt: str) -> Path:
    """Find or make it. Making a folder is atomic on every file system, so two runs never get the same."""
    owner = _owner_mark(first_attempt)
    second = suffixed(run_stem(name, id), file_stem(first_attempt))
    root.mkdir(parents=True, exist_ok=True)
    for stem in itertools.chain([run_stem(name, id), second], (f"{second}-{n}" for n in itertools.count(2))):
        with contextlib.suppress(FileExistsError):
            (root / stem).mkdir()
            (root / stem / owner).touch()
        if (root / stem / owner).exists():
            return root / stem
    raise AssertionError


def _owner_mark(first_attempt: str) -> str:
    return f"{_OWNER}{hashlib.sha256(first_attempt.encode()).hexdigest()[:16]}"


def reclaim_folder(folder: Path, first_attempt: str) -> None:
    """For a folder that was removed while its job ran, and that the job has made again."""
    if not is_folder_of_a_run(folder):
        (folder / _owner_mark(first_attempt)).touch()


def is_folder_of_a_run(folder: Path) -> bool:
    return any(folder.glob(f"{_OWNER}*"))


def remove_if_unused(folder: Path) -> None:
    with contextlib.suppress(OSError):
        entries = list(folder.iterdir())
        if all(each.name.startswith((_OWNER, _SETTINGS)) for each in entries):
            for each in entries:
                each.unlink()
            folder.rmdir()


def mark_settings(folder: Path, start: ev.RunStart) -> None:
    """An empty file, by which a resume with no id passes over a thousand other runs without reading them."""
    with contextlib.suppress(OSError):
        (folder / f"{_SETTINGS}{fingerprint(start)}").touch()


def names_ids(ids: Iterable[str]) -> Callable[[str], bool]:
    """Tells if a folder's name may be that of a run with one of these ids, or with one that begins so."""
    stems = [run_stem("", id).partition("-")[2] for id in ids]
    # A folder's name has no room for all of a long id's suffix.
    endings = "|".join(re.escape(stem) + (".*" if len(stem) > _LONG_ID else "") for stem in stems)
    pattern = re.compile(rf".*-({endings})([0-9a-f]{{6}})?(-\w{{6}}(-\d+)?)?", re.DOTALL)
    # The first run with an id answers to it with a suffix too, though its folder has none.
    bare = tuple(f"-{match[1]}" for match in map(_SUFFIXED.fullmatch, stems) if match)
    return lambda name: bool(endings and pattern.fullmatch(name)) or name.endswith(bare)


def folders_with_ids(root: Path, ids: Collection[str]) -> list[Path]:
    if not ids:
        return []
    return [root / name for name in filter(names_ids(ids), _folder_names(root)) if os.path.isdir(root / name)]


def folders_with_settings(root: Path, start: ev.RunStart) -> list[Path]:
    """Those that may hold a run with this name and these settings."""
    own, found = f"{_SETTINGS}{fingerprint(start)}", []
    for name in _folder_names(root):
        if name.startswith(f"{file_stem(start.name)}-"):
            with contextlib.suppress(OSError):
                marks = [each for each in os.listdir(root / name) if each.startswith(_SETTINGS)]
                if own in marks or f"{own}.gz" in marks or not marks:
                    found.append(root / name)
    return found


def _folder_names(root: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return sorted(os.listdir(root))
    return []
