"""Finds numbers in printed lines, for `eventbus run --read`."""

import re
import string

import parse

from eventbus._state.names import EVALUATED_SPLITS, split_of

STEP = "step"
_NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?|[-+]?(?:nan|inf)\b"
_PLAIN_FORMAT = re.compile(r"[<>^]?\d*,?(\.\d+)?[defgn]?")
_AFTER_A_SPLIT = "".join(rf"(?<!\b{split}[ /.-])" for split in EVALUATED_SPLITS)


def _number(text: str) -> float:
    return float(text.replace(",", ""))


class Pattern:
    """A format in the `parse` library's language, whose named fields are numbers. It may match anywhere in a line."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._names: list[str] = []
        try:
            form = "".join(self._part(*each[:3]) for each in string.Formatter().parse(text))
            types = {"Number": parse.with_pattern(_NUMBER)(_number), "Start": self._start()}
            self._parser = parse.compile("{:Start}" + form, types)
            self._parser.search("")  # it compiles only now
        except (ValueError, KeyError, NotImplementedError, re.error) as error:
            raise ValueError(f"--read {text!r} is not a valid pattern: {error}") from None
        if not set(self._names) - {STEP}:
            raise ValueError(f"--read {text!r} names no metric; write it as in 'iter {{step}}: loss {{loss}}'")

    def _part(self, literal: str, name: str | None, form: str | None) -> str:
        """Fields are numbered here, since `parse` allows no slash in a name."""
        literal = literal.replace("{", "{{").replace("}", "}}")
        if name is None:
            return literal
        if not name:
            return f"{literal}{{:{form}}}" if form else f"{literal}{{}}"
        if name in self._names:
            raise ValueError(f"it has {{{name}}} twice")
        self._names.append(name)
        # Print pads a number to its width, and rounds it to what its format says.
        kind = ">Number" if _PLAIN_FORMAT.fullmatch(form or "") else form
        return f"{literal}{{field{len(self._names) - 1}:{kind}}}"

    def _start(self) -> object:
        """`loss {loss}` must not take the number in `val_loss 3` or `val loss 3` for the training's."""
        start = r"(?<!\w)" if self.text[:1].isalnum() else ""
        if self._names and self._names[0] != STEP and split_of(self._names[0])[0] not in EVALUATED_SPLITS:
            start += _AFTER_A_SPLIT
        return parse.with_pattern(start)(lambda text: text)

    def values_in(self, line: str) -> dict[str, float]:
        found = self._parser.search(line)
        if found is None:
            return {}
        values = {name: found[f"field{at}"] for at, name in enumerate(self._names)}
        return {name: float(value) for name, value in values.items() if isinstance(value, int | float)}
