"""Python runs this at start-up in a job of `eventbus run`, which alone puts this folder on PYTHONPATH.

Any version of Python may run this file, with or without eventbus installed.
"""

import os
import sys


def _print_by_the_line() -> None:
    """Python holds back what it prints to a pipe. Lines would get late times, and a kill would lose the last ones."""
    if hasattr(sys.stdout, "reconfigure") and str(os.fstat(1).st_ino) == os.environ.get("EVENTBUS_STDOUT"):
        sys.stdout.reconfigure(line_buffering=True)


def _start() -> None:
    _print_by_the_line()
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]
    try:
        from eventbus._launch.inside import install
    except (ImportError, SyntaxError):
        pass
    else:
        install()
    # Import the environment's own sitecustomize, which this file has been shadowing.
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_start()
