"""Works out why a command ended."""

import contextlib
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from eventbus._view.format import size

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
CRASH = "Fatal Python error: "
_ASKING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


class Cause(NamedTuple):
    status: Literal["finished", "interrupted", "failed", "unknown"]
    error: dict[str, str] | None

    @property
    def info(self) -> Any:
        from eventbus.events import ErrorInfo  # only now, since the command waits for this module

        return None if self.error is None else ErrorInfo(**self.error)

    def with_last_lines(self, lines: Sequence[str]) -> "Cause":
        if self.status not in ("failed", "unknown") or self.error is None:
            return self
        return self._replace(error=with_last_lines(self.error, lines))


def with_last_lines(error: dict[str, str], lines: Sequence[str]) -> dict[str, str]:
    """A death with no traceback is best explained by what the job printed last."""
    if error.get("traceback") or not lines:
        return error
    return {**error, "traceback": "\n".join(["The job's last lines:", *lines])}


def cause_of(
    code: int,
    signals: Sequence[int],
    error: dict[str, str] | None,
    stacks: str,
    *,
    was_memory_short: bool = False,
    who: str = "the command",
) -> Cause:
    """Explain an exit code. `signals` are those sent to the job lately, and `error` is its uncaught exception."""
    asked = next((name for name in map(_name, signals) if name in _ASKING), None)
    if code == 0:
        return Cause("interrupted" if asked else "finished", None)
    killer = _name(-code if code < 0 else code - 128)  # a shell's exit code is 128 plus the signal's number
    if killer == "SIGKILL" and was_memory_short:  # the count includes our neighbours
        return out_of_memory()
    if stacks and killer not in (*_ASKING, "SIGKILL"):
        return crash(stacks, killer)
    if error is not None and error["type"] == "KeyboardInterrupt" and killer in (None, "SIGINT"):
        return Cause("interrupted", error)
    if asked or killer in _ASKING:
        return Cause("interrupted", {"type": killer or str(asked), "message": _how(who, code, killer)})
    if error is not None and code > 0:
        return Cause("failed", error)
    return Cause("failed", {"type": killer if killer and code < 0 else "ExitCode", "message": _how(who, code, killer)})


def unknown(why: str) -> Cause:
    return Cause("unknown", {"type": "NoRunEnd", "message": why})


def out_of_memory() -> Cause:
    limit = memory_limit()
    message = "it ran out of memory"
    if limit:
        message += f" at the limit of {size(limit)}"
    return Cause("failed", {"type": "SIGKILL", "message": f"{message}, and was killed"})


def crash(stacks: str, killer: str | None = None) -> Cause:
    headline = stacks.partition("\n")[0].removeprefix(CRASH)
    return Cause("failed", {"type": killer or "Crash", "message": headline, "traceback": stacks})


def _how(who: str, code: int, killer: str | None) -> str:
    if code < 0:
        return f"{who} was killed by {killer or f'signal {-code}'}"
    how = f"{who} ended with exit code {code}"
    if killer:
        how += f", which a shell gives for {killer}"
    return how


def _name(number: int) -> str | None:
    with contextlib.suppress(ValueError):
        return signal.Signals(number).name
    return None


def memory_kills() -> int:
    """How many processes of our control group the kernel has killed for want of memory."""
    for line in (line for text in _read("memory.events", "memory.oom_control") for line in text.splitlines()):
        if line.startswith("oom_kill "):
            return int(line.split()[1])
    return 0


def memory_limit() -> int | None:
    limits = [int(text) for text in _read("memory.max", "memory.limit_in_bytes") if text.strip().isdecimal()]
    return min((each for each in limits if each < 2**60), default=None)


def _read(name: str, older_name: str) -> Iterator[str]:
    """Yield a file's text for our control group and each group above it. `older_name` is the name under cgroup v1."""
    lines: list[str] = []
    with contextlib.suppress(OSError):
        lines = _OWN_CGROUPS.read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or "memory" in controllers.split(","):
            for folder in (Path(path.lstrip("/")), *Path(path.lstrip("/")).parents):
                with contextlib.suppress(OSError):
                    yield (_CGROUPS / controllers / folder / (older_name if controllers else name)).read_text()
