"""Reads the settings in a command line, without knowing the program's own parser."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from eventbus._support.config import plain_config
from eventbus._support.secrets import without_secret_arguments

_LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|accelerate(\.commands\.launch)?|deepspeed|srun|mpirun|mpiexec"
    r"|env|nice|nohup|time|timeout|uv|poetry|pixi|conda|mamba|micromamba|cargo|npm"
)
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*t?|(ba|da|z)?sh|julia|Rscript|node|perl|ruby")
_SCRIPT = re.compile(r"[^-=][^=]*\.(py|sh|jl|R|js|pl|rb)")
_RUNS_CODE = re.compile(r"-[A-Za-z]{0,4}c|-e|--eval")
_RUNS_A_MODULE = re.compile(r"-[uBOIEsS]*m(?P<module>[\w.]*)|--module")
_TAKES_A_VALUE = ("-W", "-X", "-o")

_FLAG = re.compile(r"(?!-inf$)--?(?P<name>[A-Za-z_][\w./-]*|(?<=--)\d[\w./-]*)(=(?P<value>.*))?", re.DOTALL)
_ASSIGNMENT = re.compile(r"\+{0,2}(?P<name>[A-Za-z_][\w./@-]*)=(?P<value>(?!=).*)", re.DOTALL)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
# `3.10` may be a version and `1234e56` a commit, which a number would not give back.
_FRACTION = re.compile(
    r"-?(0?\.[0-9]+|(0|[1-9][0-9]*)\.([0-9]*[1-9]|0)?|([0-9]\.[0-9]*|[1-9][0-9]{0,2})[eE][-+]?[0-9]{1,2})"
)
_TRUTHS = {"true": True, "True": True, "false": False, "False": False}


def settings_in(words: Sequence[str]) -> dict[str, Any]:
    """The settings that a whole command gives to its program, as plain data with secrets masked.

    `python train.py --batch-size 8 --amp` gives `{"batch_size": 8, "amp": True}`. The options of an interpreter or a
    launcher are left out. A name with several values has them all in a list, as only the program knows which count.
    """
    arguments = [str(each) for each in without_secret_arguments(_program_arguments(list(words)))]
    found: dict[str, list[Any]] = {}
    for name, values in _named_values(arguments):
        typed = [_typed(name, each) for each in values] or [True]
        if found.get(name) != typed:
            found.setdefault(name, []).extend(typed)
    return plain_config({name: values[0] if len(values) == 1 else values for name, values in found.items()})


def _program_arguments(words: list[str]) -> list[str]:
    if not words or _FLAG.fullmatch(words[0]) or _ASSIGNMENT.fullmatch(words[0]):
        return words
    program = os.path.basename(words[0])
    if _INTERPRETER.fullmatch(program):
        return _after_interpreter(words[1:])
    if _LAUNCHER.fullmatch(program):
        return _after_launcher(words[1:])
    return words[1:]


def _after_interpreter(words: list[str]) -> list[str]:
    for at, word in enumerate(words):
        if module := _RUNS_A_MODULE.fullmatch(word):
            named = [module["module"]] if module["module"] else []
            return _program_arguments([*named, *words[at + 1 :]])
        if _RUNS_CODE.fullmatch(word) and not _SCRIPT.fullmatch("".join(words[at + 1 : at + 2])):
            return words[at + 2 :]
        is_option = word.startswith("-") and word != "-"
        if not is_option and not (at and words[at - 1] in _TAKES_A_VALUE):
            return words[at + 1 :]
    return []


def _after_launcher(words: list[str]) -> list[str]:
    for at, word in enumerate(words):
        if word in ("--", "-m", "--module"):
            return _program_arguments(words[at + 1 :])
        program = os.path.basename(word)
        is_known = _INTERPRETER.fullmatch(program) or _LAUNCHER.fullmatch(program) or _SCRIPT.fullmatch(word)
        may_be_a_value = at > 0 and words[at - 1].startswith("-") and "=" not in words[at - 1]
        is_plain = word[:1] not in "-0123456789" and "=" not in word and word not in ("run", "launch")
        if is_known or (is_plain and not may_be_a_value):
            return _program_arguments(words[at:])
    return []


def _named_values(words: list[str]) -> Iterator[tuple[str, list[str]]]:
    takes_flags = True
    for at, word in enumerate(words):
        flag = _FLAG.fullmatch(word) if takes_flags else None
        if word == "--":
            takes_flags = False
        elif assignment := _ASSIGNMENT.fullmatch(word):
            yield assignment["name"], [assignment["value"]]
        elif flag:
            name = flag["name"].replace("-", "_")  # as argparse does, so that it matches the script's own config
            values = _values_from(words, at + 1) if flag["value"] is None else [flag["value"]]
            # In `--set lr=1` the flag may be a switch, or may take the assignment as its value.
            if values or not _ASSIGNMENT.fullmatch("".join(words[at + 1 : at + 2])):
                yield name, values


def _values_from(words: list[str], start: int) -> list[str]:
    values: list[str] = []
    for word in words[start:]:
        if word == "--" or _FLAG.fullmatch(word) or _ASSIGNMENT.fullmatch(word):
            break
        if values and _is_number(values[0]) and not _is_number(word):  # as in `--epochs 3 data/`
            break
        values.append(word)
    return values


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _typed(name: str, word: str) -> bool | int | float | str:
    if _INTEGER.fullmatch(word):
        return int(word)
    if _FRACTION.fullmatch(word) and "version" not in name.lower():
        return float(word)
    return _TRUTHS.get(word, word)
