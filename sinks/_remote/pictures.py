"""An event's picture, for a tracker."""

from eventbus import events as ev
from eventbus.extending import is_installed


def png_of(event: ev.Image | ev.Matrix | ev.Histogram) -> bytes | None:
    if isinstance(event, ev.Matrix) and is_installed("numpy"):
        from eventbus._view import matrix

        drawn = matrix.draw(event if is_installed("scipy") else event.model_copy(update={"cluster": False}))
        return drawn and drawn[0]
    return event.png if isinstance(event, ev.Image) else None
