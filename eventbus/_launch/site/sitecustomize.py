"""Python runs this at start-up in a job of `eventbus run`, which alone puts this folder on PYTHONPATH.

Any Python may get here, however old, and with or without eventbus.
"""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]
    try:
        from eventbus._launch.inside import install
    except (ImportError, SyntaxError):
        pass
    else:
        install()
    # Now the one that this file has been hiding.
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_start()
