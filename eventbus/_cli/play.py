"""`eventbus replay` and `eventbus watch`."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from eventbus._bus.registry import Sinks, make_sinks
from eventbus._bus.sink import Sink
from eventbus._cli.files import no_events, progress
from eventbus._companion import commands
from eventbus._record.catalog import Catalog
from eventbus._view.urls import Place


def _usable(sinks: Sinks) -> list[Sink]:
    """There is no training to protect here, so a sink that cannot work is an error."""
    if not (made := make_sinks(sinks)):
        raise ValueError("--sinks names no sink; `eventbus sinks` lists them")
    for sink in made:
        sink.check_environment()
    return made


def replay(paths: Sequence[Place], sinks: Sinks) -> int:
    usable = _usable(sinks)
    has_display = any(sink.replaces_progress_bar for sink in usable)
    with contextlib.ExitStack() as stack:
        sources = [stack.enter_context(_rereadable(path)) for path in paths]
        on_progress = stack.enter_context(progress("replaying", sources, shown=not has_display))
        catalog = Catalog(sources, on_progress)
        catalog.refresh()
        if not catalog.runs:
            raise no_events(paths)
        commands.replay(catalog, usable)
    return 0


@contextlib.contextmanager
def _rereadable(path: Place) -> Iterator[Place]:
    """A pipe, as in `replay <(zcat run.jsonl.gz)`, can be read only once."""
    if isinstance(path, str) or not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with path.open("rb") as pipe, Path(folder, path.name).open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        yield Path(folder, path.name)


def watch(paths: Sequence[Place], sinks: Sinks, timeout: float, *, forever: bool) -> int:
    return 0 if commands.watch(paths, _usable(sinks), timeout, forever=forever) else 1
