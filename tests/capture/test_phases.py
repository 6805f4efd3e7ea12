import pytest
import torch
from trainers import Net, loader, same_weights

import eventbus
from eventbus._capture.devices import Devices
from eventbus._monitor.waits import Waits


def test_on_a_device_the_passes_take_the_devices_time(device, clock, monkeypatch):
    monkeypatch.setattr(torch.autograd, "backward", lambda: device.queue("backward", seconds=5))
    monkeypatch.setattr(Devices, "cuda", lambda self: 0)
    waits = Waits(clock, Devices())
    waits.time_phases()
    for _ in range(4):
        waits.begin()
        waits.end(counts=True)
        device.queue("forward", seconds=2)
        torch.autograd.backward()
        device.run()
        clock.advance(7)
    passes = waits.phases.passes
    waits.settle()

    assert (passes, device.synchronizations) == (pytest.approx((3, 6, 15, 0)), 0)


@pytest.mark.parametrize("whole_step", [False, True])
def test_timing_changes_no_weight_and_compiles_nothing_more(monkeypatch, bus, clock, whole_step):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    backward = torch.autograd.backward

    def train(batches):
        torch.compiler.reset()
        graphs, model = [], Net(dropout=0.5)
        optimizer = torch.optim.SGD(model.parameters(), 0.001)

        def compiled(function):
            return torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph.forward)

        forward = model if whole_step else compiled(model)

        def step(batch):
            forward(**batch)["loss"].backward()

        step = compiled(step) if whole_step else step
        with torch._dynamo.config.patch(error_on_recompile=True):
            for batch in batches:
                step(batch)
                optimizer.step()
                clock.advance(0.01)  # so that some batches are timed and some are not
        return model, len(graphs)

    plain, graphs = train(loader(120))
    with eventbus.track(bus=bus) as run:
        timed, timed_graphs = train(run.batches(loader(120)))
        assert run._session._waits.phases.passes.timed == 48

    assert same_weights(plain, timed)
    assert timed_graphs == graphs
    assert torch.autograd.backward is backward
