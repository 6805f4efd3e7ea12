"""What this Python process runs and where, and how it starts a process of our own."""

import contextlib
import os
import sys


def is_interactive() -> bool:
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


def main_script() -> str | None:
    if is_interactive():
        return None
    return getattr(sys.modules.get("__main__"), "__file__", None)


def working_folder() -> str:
    """Empty if it has been removed."""
    with contextlib.suppress(OSError):
        return os.getcwd()
    return ""


def helper_command(module: str, *arguments: str) -> list[str]:
    """Calls the module's `main`, with the modules that this process can import."""
    program = f"import sys; sys.path[:] = sys.argv[{len(arguments) + 1}:]; from {module} import main; main()"
    return [sys.executable, "-c", program, *arguments, *map(os.fspath, sys.path)]


def helper_environment() -> dict[str, str]:
    """Without our variables, or the hooks of `eventbus run` would take the helper for a job."""
    return {name: value for name, value in os.environ.items() if not name.startswith("EVENTBUS_")}
