import contextlib
import enum
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np
import pytest
from support import board_scalars, free_port, load_board, wait_until

import eventbus
from eventbus.sinks.tensorboard import superseded


def test_tags_steps_and_true_wall_times(clock):
    with eventbus.Bus("tensorboard:board", strict=True, clock=clock) as bus, eventbus.track(bus=bus) as run:
        run.step(loss=1)
        clock.advance(60)
        run.step(loss=2)
        run.log(lr=0.5)
        run.evaluated("val", loss=3)
        run.evaluated("train", loss=4)

    assert board_scalars("board") == {
        "train/loss": [(1, 1), (2, 2)],
        "train/lr": [(2, 0.5)],
        "val/loss": [(2, 3)],
        "train_eval/loss": [(2, 4)],
    }
    assert [point.wall_time for point in load_board("board").Scalars("train/loss")] == [clock() - 60, clock()]


def test_many_metrics_share_one_file_and_keep_their_names():
    with eventbus.track(sinks="tensorboard:board") as run:
        run.step({"acc@5": 1, "acc#5": 2})
        run.bus.flush()
        descriptors = len(os.listdir("/dev/fd"))
        run.step({f"layer/{n}": n for n in range(200)})
        run.bus.flush()
        assert len(os.listdir("/dev/fd")) <= descriptors

    scalars = board_scalars("board")
    assert len(list(Path("board").rglob("*"))) == 1
    assert (len(scalars), scalars["train/acc@5"], scalars["train/acc#5"]) == (202, [(1, 1)], [(1, 2)])


def test_values_past_float32_do_not_break_the_file():
    with eventbus.Bus("tensorboard:board", strict=True) as bus, eventbus.track(bus=bus) as run:
        run.step(huge=1e300, fine=1)

    assert board_scalars("board") == {"train/huge": [(1, float("inf"))], "train/fine": [(1, 1)]}


@pytest.mark.parametrize(("missing", "images"), [("scipy", ["confusion"]), ("PIL", [])])
def test_a_matrix_costs_no_scalars_where_a_library_for_drawing_it_is_missing(missing, images, monkeypatch):
    with monkeypatch.context() as patch:
        for name in [missing, *(each for each in sys.modules if each.startswith(f"{missing}."))]:
            patch.setitem(sys.modules, name, None)
        with eventbus.Bus("tensorboard:board", strict=True) as bus, eventbus.track(bus=bus) as run:
            run.step(loss=1)
            run.matrix("confusion", np.eye(3))

    assert board_scalars("board") == {"train/loss": [(1, 1)]}
    assert load_board("board").Tags()["images"] == images


def tensorboard_plugins():
    """The backends of TensorBoard's own tabs, on the current folder."""
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.plugins.base_plugin import TBContext

    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(".")
    runs.Reload()
    return TBContext(data_provider=data_provider.MultiplexerDataProvider(runs, ".")), runs


@pytest.mark.parametrize(("status", "shown"), [("finished", "STATUS_SUCCESS"), ("failed", "STATUS_FAILURE")])
def test_hyperparameters_final_metrics_and_status_belong_to_the_run_with_the_curves(status, shown):
    from tensorboard.context import RequestContext
    from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

    mode = enum.Enum("Mode", {"FAST": "fast"}).FAST
    config = {"optimizer": {"lr": 0.1, "betas": [0.9, 0.99]}, "seed": None, "data": Path("a/b"), "mode": mode}
    run = eventbus.track(sinks="tensorboard:board", config=config)
    run.step(loss=2)
    run.step(loss=1)
    run.finish(status)

    request = api_pb2.ListSessionGroupsRequest(slice_size=9, allowed_statuses=api_pb2.Status.values())
    backend = backend_context.Context(tensorboard_plugins()[0])
    (group,) = list_session_groups.Handler(RequestContext(), backend, "", request).run().session_groups
    assert {name: value.string_value or value.number_value for name, value in group.hparams.items()} == {
        "optimizer.lr": 0.1,
        "optimizer.betas": "[0.9, 0.99]",
        "seed": "None",
        "data": "a/b",
        "mode": "fast",
    }
    assert [(metric.name.tag, metric.value) for metric in group.metric_values] == [("train/loss", 1)]
    assert [(each.name, api_pb2.Status.Name(each.status)) for each in group.sessions] == [("board", shown)]


def test_losses_and_their_components_share_charts_without_more_folders():
    from tensorboard.context import RequestContext
    from tensorboard.plugins.custom_scalar.custom_scalars_plugin import CustomScalarsPlugin
    from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin

    with eventbus.track(sinks="tensorboard:board") as run:
        run.step({"loss": 3, "loss/kl": 2, "vae_supp_data_mse": 1, "lr": 1, "train_loss": 1, "val_loss": 1})
        run.evaluated("val", {"loss": 3, "loss/kl": 2, "embedding_loss": 1})

    context = tensorboard_plugins()[0]
    context.plugin_name_to_instance = {"scalars": ScalarsPlugin(context)}
    plugin = CustomScalarsPlugin(context)
    charts = json.loads(plugin.layout_impl(RequestContext(), ""))["category"][0]["chart"]
    drawn = [plugin.scalars_impl(RequestContext(), "board", chart["multiline"]["tag"][0], "") for chart in charts]
    assert [sorted(each["tag_to_events"]) for each in drawn] == [
        ["train/loss", "train/train_loss", "train/val_loss", "val/loss"],
        ["train/loss/kl", "train/vae_supp_data_mse"],
        ["val/loss/kl"],
    ]
    assert len(os.listdir("board")) == 1


def test_text_stays_text():
    from tensorboard.plugin_util import markdown_to_safe_html

    with eventbus.track(sinks="tensorboard:board", config={"note": "**bold**"}) as run:
        run.sample("<b>in</b>", "a\n\n# b", "c")
        run.alert("first")
        run.alert("second")

    def shown(tag):
        return markdown_to_safe_html(tensorboard_plugins()[1].Tensors("board", tag)[-1].tensor_proto.string_val[0])

    assert "note: **bold**" in shown("config")
    assert "&lt;b&gt;in&lt;/b&gt;\noutput:   a\n\n# b\nexpected: c" in shown("samples")
    assert "user: first\n\nwarning, user: second" in shown("alerts")


def test_the_keras_layout_has_a_sub_run_for_each_split():
    for _ in range(2):
        with eventbus.track(sinks={"tensorboard:board": {"layout": "keras"}}) as run:
            run.step(loss=2)
            run.evaluated("val", loss=3)

    assert sorted(path.name for path in Path("board").iterdir() if path.is_dir()) == ["run-2", "train", "val"]
    assert [board_scalars(f"board/run-2/{split}") for split in ("train", "val")] == [
        {"loss": [(1, 2)]},
        {"loss": [(1, 3)]},
    ]


@contextlib.contextmanager
def served(fast):
    """The real server on runs/, as a function that asks one of its plugins."""
    address = f"127.0.0.1:{free_port()}"
    options = ["--logdir=runs", "--host=127.0.0.1", f"--port={address.partition(':')[2]}", f"--load_fast={fast}"]

    def ask(plugin, **query):
        with contextlib.suppress(OSError):
            return json.load(urlopen(f"http://{address}/data/plugin/{plugin}?{urlencode(query)}"))

    with subprocess.Popen([sys.executable, "-m", "tensorboard.main", *options], stderr=subprocess.DEVNULL) as server:
        try:
            yield ask
        finally:
            server.terminate()


@pytest.mark.parametrize("fast", ["true", "false"])
def test_both_loaders_hide_what_a_resume_repeats_and_keep_every_alert(fast, monkeypatch, recorder):
    monkeypatch.setattr(superseded, "_WINDOW", 2000)
    run = eventbus.track("job", sinks="tensorboard", system=False, alerts=False)
    for step in range(1, 96):
        run.step(loss=1)
        if step in (40, 60, 90):
            run.evaluated("val", loss=step)
            run.image("noise", np.random.default_rng(step).random((60, 60)))
            run.alert(f"at {step}")
    run.finish("failed")
    with eventbus.track("job", sinks=["tensorboard", recorder], start_step=50, system=False, alerts=False) as run:
        for _ in range(50):
            run.step(loss=2)
        run.evaluated("val", loss=100)
        run.alert("at 100")
        run.bus.flush()
        run.bus.emit(eventbus.events.Alert(run=recorder.state.run, step=70, text="found late, about 70"))

    with served(fast) as ask:

        def texts(tag):
            return [each["text"] for each in ask("text/text", run="job", tag=tag) or ()]

        wait_until(lambda: "finished" in "".join(texts("status")))
        assert [point[1:] for point in ask("scalars/scalars", run="job", tag="val/loss")] == [[40, 40], [100, 100]]
        assert [point[2] for point in ask("scalars/scalars", run="job", tag="train/loss")] == [1] * 50 + [2] * 50
        assert [image["step"] for image in ask("images/images", run="job", tag="noise")] == [40]
        assert re.findall(r"user: \D*(\d+)", "".join(texts("alerts"))) == ["40", "60", "90", "100", "70"]
        assert re.findall("failed|finished", "".join(texts("status"))) == ["failed", "finished"]


def test_no_chart_is_empty():
    from tensorboard.context import RequestContext
    from tensorboard.plugins.custom_scalar.custom_scalars_plugin import CustomScalarsPlugin

    def titles(metrics):
        with eventbus.track(sinks="tensorboard:board") as run:
            run.step(metrics)
        layout = json.loads(CustomScalarsPlugin(tensorboard_plugins()[0]).layout_impl(RequestContext(), "") or "{}")
        return [chart["title"] for category in layout.get("category", ()) for chart in category["chart"]]

    assert titles({"reward": 1}) == []
    assert titles({"loss": 1}) == ["training and evaluation"]


def test_a_url_as_the_terminals_target_warns_at_the_start_and_says_where_the_file_is(warned):
    with eventbus.track(sinks="terminal:s3://bucket/logs"):
        (warning,) = warned()

    assert Path(warning.rpartition(" at ")[2]).exists()
