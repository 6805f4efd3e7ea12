"""Our background threads."""

import threading
from collections.abc import Callable


class _OwnThread(threading.Thread):
    pass


def start_thread(name: str, target: Callable[[], None]) -> threading.Thread:
    """Start a daemon, so that a stuck one cannot hold up the exit."""
    thread = _OwnThread(target=target, name=f"eventbus-{name}", daemon=True)
    thread.start()
    return thread


def on_own_thread() -> bool:
    return isinstance(threading.current_thread(), _OwnThread)
