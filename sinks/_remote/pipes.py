"""Messages between a sink and its helper process: a length, then a pickle."""

import os
import pickle

DISMISSAL = pickle.dumps(None)


def send(descriptor: int, message: object) -> None:
    data = pickle.dumps(message)
    rest = memoryview(len(data).to_bytes(8, "big") + data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def receive(descriptor: int) -> bytes:
    """A message that is still pickled. Raises EOFError if the other side has gone."""
    return _read(descriptor, int.from_bytes(_read(descriptor, 8), "big"))


def _read(descriptor: int, count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        if not (more := os.read(descriptor, count - len(data))):
            raise EOFError
        data += more
    return bytes(data)
