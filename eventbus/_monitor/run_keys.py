"""Says which sessions of different ranks are one run."""

from collections import Counter

from eventbus import events as ev

_sessions: Counter[str] = Counter()


def next_run_key(start: ev.RunStart, *, is_automatic: bool) -> str:
    """The same on all ranks, as they start their runs in one order. It sets the run's keys in the store apart.

    Names may differ between ranks. So may the step that training starts from, if rank 0 alone passes `start_step`.
    """
    is_heard = start.origin is not None and start.origin.source is not None
    step = "" if start.task == "train" else start.step
    kind = f"{start.task}{step}-{is_automatic:d}{is_heard:d}"
    _sessions[kind] += 1
    return f"{kind}-{_sessions[kind]}"
