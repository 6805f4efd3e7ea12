import gc
import json
import math
import random
import weakref
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import torch
from support import board_scalars, of_kind

import eventbus
from eventbus._view.format import number


def test_numbers_are_kept_and_the_rest_warn_once_a_name(bus, recorder, warned):
    kept = {"float": 0.5, "bool": True, "tensor": torch.tensor([2.0]), "nested": {"a": {"b": 3}}}
    skipped = {"text": "1.5", "list": [1.0], "none": None, "vector": torch.ones(2), "complex": 1j}
    with eventbus.track(bus=bus) as run:
        for _ in range(3):
            run.step(kept | skipped)

    expected = {"float": 0.5, "bool": 1, "tensor": 2, "nested/a/b": 3}
    assert [e.metrics for e in of_kind(recorder.events, "step")] == [expected] * 3
    assert [text.split("'")[1] for text in warned()] == list(skipped)


@pytest.mark.parametrize(
    "value",
    [np.float16(2), np.int64(2), np.array([[2.0]]), Decimal(2), torch.tensor(2), torch.nn.Parameter(torch.tensor(2.0))],
)
def test_anything_with_one_element_is_a_scalar(bus, recorder, value):
    with eventbus.track(bus=bus) as run:
        run.step(x=value)

    assert recorder.state.latest == {"x": 2}


def test_bfloat16_extremes_and_nonfinite_values_survive_every_file():
    values = {"big": torch.tensor(1e5).bfloat16(), "small": torch.tensor(1e-9).bfloat16()}
    with eventbus.track(sinks=["jsonl:run.jsonl", "tensorboard:board", "terminal:run.log"]) as run:
        run.step(values, nan=math.nan, up=math.inf, down=-math.inf, lr=9e-8)

    from_jsonl = of_kind(eventbus.read_events("run.jsonl"), "step")[0].metrics
    from_board = {tag.removeprefix("train/"): points[0][1] for tag, points in board_scalars("board").items()}
    for read in (from_jsonl, from_board):
        assert (read["big"], read["small"]) == pytest.approx((1e5, 1e-9), rel=0.01, abs=0)
        assert (str(read["nan"]), read["up"], read["down"]) == ("nan", math.inf, -math.inf)
    assert "big=99840  small=9.968e-10  nan=NaN  up=inf  down=-inf  lr=9e-8" in Path("run.log").read_text()
    strict = [json.loads(line, parse_constant=pytest.fail) for line in Path("run.jsonl").read_text().splitlines()]
    assert [strict[1]["metrics"][name] for name in ("nan", "up", "down")] == ["NaN", "Infinity", "-Infinity"]


@pytest.mark.parametrize(
    ("value", "text"), [(9e-8, "9e-8"), (0.5, "0.5000"), (3.0, "3"), (999.99, "1000"), (1.5e12, "1.5e12"), (0.0, "0")]
)
def test_numbers_keep_four_digits(value, text):
    assert number(value) == text


def test_the_graph_is_freed_and_a_later_change_is_not_recorded(bus, recorder):
    saved = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * saved).sum()
    saved_by_graph = weakref.ref(saved)
    with eventbus.track(bus=bus) as run:
        run.add(added=loss)
        run.step(loss=loss)
        loss.mul_(100)
        del saved, loss
        gc.collect()
        assert saved_by_graph() is None

    assert recorder.state.latest == {"loss": 3, "added": 3}


def test_watching_draws_from_no_random_generator():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    with eventbus.track(sinks=["tqdm", "terminal", "jsonl", "tensorboard"]) as run:
        run.step(loss=1)

    assert states() == before


def test_calls_from_compiled_code_are_right_and_compile_nothing_of_ours(bus, recorder):
    from torch._dynamo.testing import CompileCounter
    from torch._dynamo.utils import counters

    backend = CompileCounter()
    with eventbus.track(bus=bus) as run, torch._dynamo.config.patch(error_on_recompile=True):

        @torch.compile(backend=backend)
        def train(x):
            loss = (x * 2).sum()
            run.step(loss=loss)
            return loss + 1

        counters.clear()
        for value in range(20):
            train(torch.full((2,), float(value)))

    assert [e.metrics["loss"] for e in of_kind(recorder.events, "step")] == [4.0 * n for n in range(20)]
    assert backend.frame_count == counters["frames"]["total"] == 2  # the halves on either side of the call


def test_a_masked_value_is_nan_and_never_the_best(bus, recorder):
    with eventbus.track(bus=bus) as run:
        for losses in ([0.5, 0.7], [math.nan, math.nan]):
            run.evaluated("val", loss=np.ma.masked_invalid(losses).mean())

    assert (recorder.state.best.value, math.isnan(recorder.state.latest["val/loss"])) == (0.6, True)


def test_a_value_that_turns_odd_after_many_plain_ones_is_handled_like_a_first_one(bus, recorder, warned):
    with eventbus.track(bus=bus) as run:
        for value in (1.0, 2, torch.tensor(3.0), "4", torch.ones(2), np.float32(6), 10**400, torch.tensor(1j), 9.0):
            run.step(a=value, b=0.0)

    assert [e.metrics.get("a") for e in of_kind(recorder.events, "step")] == [1, 2, 3, None, None, 6, math.inf, None, 9]
    assert len(warned()) == 1
