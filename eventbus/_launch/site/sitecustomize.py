"""Python runs this at start-up in a job of `eventbus run`, which alone puts this folder on PYTHONPATH.

Any version of Python may run this file, with or without eventbus installed.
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
