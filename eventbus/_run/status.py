"""Decides how a run ended."""

import sys
import traceback
from typing import NamedTuple

from eventbus import events as ev
from eventbus._support.secrets import keep_environment_secret
from eventbus._support.text import error_message


class Circumstances(NamedTuple):
    complete: bool | None
    """Whether all steps were made. None if their number is unknown."""
    total_is_guessed: bool
    answers_signal: bool
    was_stopped: bool
    is_exiting: bool
    """The end comes from an exit handler, which cannot see an exit code."""


class DescribedError(Exception):
    """Stands for an error that is known only by its description, or that must not keep its frames alive."""

    def __init__(self, info: ev.ErrorInfo) -> None:
        self.info = info


def status_after(error: BaseException | None, seen: Circumstances) -> ev.Status:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if _is_pruning(error):
        return "stopped"
    if error is not None and not isinstance(error, SystemExit | GeneratorExit):
        return "failed"
    if seen.answers_signal and (error is not None or not seen.complete or seen.total_is_guessed):
        return "interrupted"
    if error is not None and not _is_clean_exit(error):
        return "failed"
    left_early = error is not None and seen.complete is False
    if left_early or seen.was_stopped:
        return "stopped"
    return "unknown" if seen.is_exiting and seen.complete is False else "finished"


def _is_pruning(error: BaseException | None) -> bool:
    """Optuna ends a trial that is not worth finishing by having it raise."""
    return isinstance(error, getattr(sys.modules.get("optuna"), "TrialPruned", ()))


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and error.code in (None, 0))


def describe_error(error: BaseException | None) -> ev.ErrorInfo | None:
    if error is None or _is_clean_exit(error) or _is_pruning(error):
        return None
    if isinstance(error, DescribedError):
        return error.info
    keep_environment_secret()  # the program may have set more since the start
    return ev.ErrorInfo(
        type=type(error).__name__, message=error_message(error), traceback="".join(traceback.format_exception(error))
    )
