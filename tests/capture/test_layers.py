import math

import numpy as np
import pytest
import torch
from lightning_modules import Module
from slow_device import on_device
from support import load_board, of_kind, torchrun
from trainers import Net, hf_trainer, lightning_trainer, loader, same_weights

import eventbus
from eventbus._capture import histograms
from eventbus._cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore")


def train(run, model, steps=6, optimizer=None, scaler=None, spoil=lambda step: None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    batch, seen = next(iter(loader())), {}
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss = model(**batch)["loss"]
        (scaler.scale(loss) if scaler else loss).backward()
        loss = spoil(step) or loss
        seen[step] = next((each.grad.norm().item(), each.norm().item()) for each in model.parameters())
        (scaler.step(optimizer), scaler.update()) if scaler else optimizer.step()
        run.step(loss=loss)
    return seen


def first_layer(recorder, name="layers.0.weight"):
    steps = [step for step in of_kind(recorder.events, "step") if f"layers/grad_norm/{name}" in step.metrics]
    return {e.step: (e.metrics[f"layers/grad_norm/{name}"], e.metrics[f"layers/weight_norm/{name}"]) for e in steps}


@pytest.mark.parametrize("how", ["plain", "compiled", "compiled optimizer", "scaler", "fused scaler"])
def test_the_norms_are_those_just_before_the_optimizer_steps(bus, recorder, how):
    model = torch.compile(Net(), backend="eager") if how == "compiled" else Net()
    optimizer = torch.optim.Adam(model.parameters(), fused=how == "fused scaler")
    if how == "compiled optimizer":
        optimizer.step = torch.compile(optimizer.step, backend="eager")
    scaler = torch.amp.GradScaler("cpu", init_scale=256) if "scaler" in how else None
    with eventbus.track(bus=bus, model=model, layers=3) as run:
        seen = train(run, model, optimizer=optimizer, scaler=scaler)

    assert first_layer(recorder) == {
        step: pytest.approx((seen[step][0] / (256 if scaler else 1), seen[step][1])) for step in (3, 6)
    }


@pytest.mark.parametrize("framework", ["huggingface", "lightning"])
def test_a_framework_gives_layers_and_the_same_weights(recorder, framework):
    def trained(watch):
        model = Net() if framework == "huggingface" else Module()
        trainer = hf_trainer(model, max_grad_norm=0) if framework == "huggingface" else lightning_trainer()
        if watch:
            eventbus.attach(trainer, [recorder], layers=5)
        trainer.train() if framework == "huggingface" else trainer.fit(model, loader())
        return model

    assert same_weights(trained(False), trained(True))
    norms = first_layer(recorder, "layers.0.weight" if framework == "huggingface" else "net.layers.0.weight")
    assert (list(norms), all(0 < value < math.inf for pair in norms.values() for value in pair)) == ([5, 10], True)


@pytest.mark.parametrize(
    ("factor", "told"), [(math.nan, "are not finite in layers.2.bias"), (1e4, "grew most in layers.2.bias (")]
)
def test_an_alert_names_the_layer_that_stands_out(bus, recorder, factor, told):
    def spoil(step):
        model.layers[2].bias.grad *= factor if step == 60 else 1
        return factor if step == 60 else 1.0

    model = Net()
    with eventbus.track(bus=bus, model=model, layers=20) as run:
        train(run, model, 60, torch.optim.SGD(model.parameters(), 0), spoil=spoil)

    (alert,) = recorder.state.alerts
    assert (told in alert.text, "layers.0" in alert.text) == (True, False)


def test_layers_stay_out_of_the_users_way(capfd):
    model = Net()
    with eventbus.track(sinks=["tqdm", "terminal", "jsonl:run.jsonl"], model=model, layers=1) as run:
        for _ in run.epochs(1):
            train(run, model)
            run.log(accuracy=0.5)
    assert main(["runs", "run.jsonl"]) == 0

    shown = "".join(capfd.readouterr())
    assert ("accuracy=0.5" in shown, "_norm" in shown) == (True, False)


@pytest.mark.parametrize("has_masters", [True, False])
def test_an_optimizer_of_other_tensors_counts_only_if_the_model_has_none_of_its_own(bus, recorder, has_masters):
    model, seen = torch.nn.Linear(4, 1, bias=False), {}
    other, own = torch.optim.SGD([torch.zeros(4, requires_grad=True)], 0.1), torch.optim.SGD(model.parameters(), 0.1)
    with eventbus.track(bus=bus, model=model, layers=1) as run:
        for step in (1, 2):
            model.weight.grad = torch.ones(1, 4)
            seen[step] = (2 if has_masters else 6, pytest.approx(model.weight.norm().item()))
            other.step()
            model.weight.grad *= 3
            if not has_masters:
                own.step()
            model.zero_grad()
            run.step()

    assert first_layer(recorder, "weight") == seen


def test_layers_need_a_model():
    with pytest.raises(ValueError, match="pass it as model="):
        eventbus.track(layers=True)


def test_a_sharded_parameter_is_marked_as_this_ranks_part():
    result = torchrun("""
        import torch, torch.distributed as dist, eventbus
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard
        dist.init_process_group("gloo")
        model = torch.nn.Linear(4, 2, bias=False)
        torch.nn.init.ones_(model.weight)
        fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        # Only rank 0 measures, so a collective would hang.
        with eventbus.track(sinks="jsonl:run.jsonl", model=model, layers=int(dist.get_rank() == 0)) as run:
            model(torch.ones(1, 4)).sum().backward()
            model.weight.grad.fill_(1)  # some versions sum the ranks' gradients, and some average them
            optimizer.step()
            run.step()
    """)

    (step,) = of_kind(eventbus.read_events("run.jsonl"), "step")
    assert step.metrics == {f"layers/{kind}_norm/weight (part on rank 0)": 2 for kind in ("grad", "weight")}, (
        result.stderr
    )


@pytest.mark.parametrize("kind", ["numpy", "tensor", "deterministic", "device"])
def test_a_histogram_is_binned_where_its_values_are(device, bus, recorder, kind):
    values = np.array([*np.random.default_rng(0).integers(0, 65, 5000), math.nan, math.inf], "float32")
    given = {"numpy": values, "device": on_device(values)}.get(kind, torch.tensor(values))
    torch.use_deterministic_algorithms(kind == "deterministic")
    try:
        with eventbus.track(bus=bus) as run:
            run.histogram("weights", given)
            assert device.synchronizations == 0
            device.run()
    finally:
        torch.use_deterministic_algorithms(False)

    (histogram,) = of_kind(recorder.events, "histogram")
    assert (histogram.low, histogram.high, histogram.nonfinite) == (0, 64, 2)
    assert list(histogram.counts) == list(np.histogram(values[:-2], 64)[0])


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_a_large_histogram_is_binned_in_small_views(monkeypatch, bus, recorder, convert):
    monkeypatch.setattr(histograms, "_MOST_AT_ONCE", 100)
    values = np.random.default_rng(0).integers(0, 65, (3, 40, 30)).astype("float32").transpose(0, 2, 1)
    values[0] = math.nan
    with eventbus.track(bus=bus) as run:
        run.histogram("weights", convert(values))

    (histogram,) = of_kind(recorder.events, "histogram")
    assert (histogram.nonfinite, list(histogram.counts)) == (1200, list(np.histogram(values[1:], 64)[0]))
    pieces = list(map(np.asarray, histograms._pieces(convert(values))))
    assert all(piece.size <= 100 and np.shares_memory(piece, values) for piece in pieces)


def test_histograms_reach_their_tab_also_if_constant_and_one_of_nothing_warns(warned):
    with eventbus.track(sinks="tensorboard:board") as run:
        for values in (torch.arange(100), torch.ones(3), [math.nan], []):
            run.step()
            run.histogram("weights", values)

    spread, constant = (each.histogram_value for each in load_board("board").Histograms("weights"))
    assert (spread.min, spread.max, spread.num, sum(spread.bucket), constant.num) == (0, 99, 100, 100, 3)
    assert warned() == ["eventbus: histogram 'weights' is skipped, because it has no values"]
