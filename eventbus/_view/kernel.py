"""Tells whether this code runs in a notebook."""

import sys


def running_kernel() -> object | None:
    """The notebook kernel that this code runs in, if it does."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "kernel", None)
