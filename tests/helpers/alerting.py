"""Drives the alert rules, and reads what they raised."""

from support import of_kind


def alerts(recorder):
    return [(alert.rule, alert.level, alert.step) for alert in of_kind(recorder.events, "alert")]


def steps(run, clock, count, seconds=1.0, **metrics):
    for _ in range(count):
        clock.advance(seconds)
        run.step(**{"loss": 1.0, **metrics})
