"""Says in a few words where a thread is."""

import os
import traceback
from itertools import takewhile
from types import FrameType

_COLLECTIVES = ("/torch/distributed/distributed_c10d.py", "/torch/distributed/c10d_logger.py")


def place_in(frame: FrameType | None) -> str:
    """Such as "in all_reduce" or "in the loader". Ranks that are doing the same get the same words."""
    if frame is None:
        return "with no training thread"
    calls = [
        (each.f_code.co_filename.replace(os.sep, "/"), each.f_code.co_name) for each, _ in traceback.walk_stack(frame)
    ]
    inside = takewhile(lambda call: call[0].endswith(_COLLECTIVES), calls)
    if collectives := [name for _, name in inside if name != "wrapper"]:
        return f"in {collectives[-1]}"
    for path, name in calls:
        if "/torch/utils/data/" in path or (path.endswith("/adapters/loop.py") and name == "_batches"):
            return "in the loader"
        if path.endswith("/torch/autograd/__init__.py") and name == "backward":
            return "in the backward pass"
    return f"in {calls[0][1]} ({os.path.basename(calls[0][0])}:{frame.f_lineno})"
