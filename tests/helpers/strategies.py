"""Arbitrary events, for property tests."""

from hypothesis import strategies as st

from eventbus import events as ev

text = st.text(max_size=30) | st.sampled_from(["loss", "val", "train", "{0}", "[red]", "\x1b[2J", "<b>", "@everyone"])
count = st.integers(0, 50) | st.integers(0, 2**62)
maybe_count = st.none() | count
metrics = st.dictionaries(st.just("loss") | text, st.floats(), max_size=5)
totals = st.none() | st.builds(
    ev.Totals, steps=maybe_count, epochs=maybe_count, epoch_steps=maybe_count, steps_before_epoch=maybe_count
)
level = st.sampled_from(["debug", "info", "warning", "error"])
status = st.sampled_from(["finished", "stopped", "interrupted", "failed", "unknown"])


def event(kind, **fields):
    place = {"run": st.sampled_from("ab"), "time": st.floats(0, 4e9), "step": count, "epoch": maybe_count}
    return st.builds(kind, **place, rank=st.integers(0, 2), **fields)


def any_event(text=text, metrics=metrics):
    in_pass = {"split": st.just("val") | text, "batches": count, "total_batches": maybe_count}
    error = st.none() | st.builds(ev.ErrorInfo, type=text, message=text, traceback=text)
    config = st.dictionaries(text, st.none() | text | st.floats() | st.integers() | st.lists(text), max_size=3)
    return st.one_of(
        event(ev.RunStart, name=text, total_steps=maybe_count, config=config, host=text, monitor=st.none() | text),
        event(ev.RunEnd, status=status, error=error),
        event(ev.EpochStart, totals=totals),
        event(ev.Step, metrics=metrics, totals=totals),
        *(event(kind, metrics=metrics) for kind in (ev.Step, ev.Log, ev.EpochEnd, ev.SystemStats)),
        *(event(kind, **in_pass) for kind in (ev.EvalStart, ev.EvalStep, ev.PredictStart, ev.PredictStep)),
        *(event(kind, **in_pass, metrics=metrics) for kind in (ev.EvalEnd, ev.PredictEnd)),
        event(ev.Alert, rule=text, level=level, text=text),
        event(ev.Message, level=level, text=text),
        event(ev.Sample, input=text, output=text, expected=st.none() | text),
        event(ev.Checkpoint, path=text),
        event(
            ev.Matrix, name=text, values=st.lists(st.lists(st.floats(), max_size=3), max_size=3), cluster=st.booleans()
        ),
        event(ev.Image, name=text, png=st.binary(max_size=8), width=st.integers(0, 9), height=st.integers(0, 9)),
    )
