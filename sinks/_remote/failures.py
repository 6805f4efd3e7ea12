"""The ways in which a delivery can fail. Any other exception counts as an outage, and is tried again."""


class Unusable(ValueError):
    """Nothing can be delivered until a person mends something. The message names it."""


class Refused(Exception):
    """The service will never take this delivery, though it may take others."""


class TryLater(Exception):
    """This kind of delivery must wait for `seconds`. Other kinds may go on."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


class Outage(Exception):
    """A failure whose message is ready to be shown, with no type in front of it."""
