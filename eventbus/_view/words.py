"""Compares a sample's output with what was expected, word by word."""

from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from eventbus._view import format as fmt

LONGEST_TEXT = 1000


class Word(NamedTuple):
    """`text` is empty for a missing word, and `expected` for an extra one."""

    text: str
    expected: str

    @property
    def is_right(self) -> bool:
        return self.text == self.expected


def compare(output: str, expected: str) -> list[Word]:
    """Aligned by a diff, so that one missing word does not spoil the rest."""
    got, wanted = (list(map(fmt.one_line, fmt.clip(text, LONGEST_TEXT).split())) for text in (output, expected))
    return [
        Word(*pair)
        for _, got_from, got_to, wanted_from, wanted_to in SequenceMatcher(None, got, wanted, False).get_opcodes()
        for pair in zip_longest(got[got_from:got_to], wanted[wanted_from:wanted_to], fillvalue="")
    ]
