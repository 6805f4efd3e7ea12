"""Colours and widths of text on a terminal. Rich is not used, as importing its styles draws from `random`."""

import re
import unicodedata
from functools import lru_cache

_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "blue": "34", "cyan": "36"}
_PAINT = re.compile(r"\x1b\[[\d;]*m")
_AS_EMOJI = "\ufe0f"  # makes the character before it wide


def painted(text: str, style: str) -> str:
    """The text in a style such as "bold green". Users' text must have been through `one_line`."""
    return f"\x1b[{';'.join(_CODES[word] for word in style.split())}m{text}\x1b[0m"


def unpainted(text: str) -> str:
    return _PAINT.sub("", text)


def cell_len(text: str) -> int:
    """How many columns an unpainted text takes."""
    return len(text) - text.count("\0") if text.isascii() else sum(map(_cells_of, text))


@lru_cache(maxsize=1024)
def _cells_of(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf", "Cc") and character != _AS_EMOJI:
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def cropped(text: str, cells: int) -> str:
    """As much of an unpainted text as fits."""
    if cell_len(text) <= cells:
        return text
    for at, character in enumerate(text):
        cells -= _cells_of(character)
        if cells < 0:
            return text[:at]
    return text
