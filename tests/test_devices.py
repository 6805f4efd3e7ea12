import math
import threading

import pytest
import torch
from slow_device import on_device
from support import kinds, of_kind, wait_until

import eventbus


def test_steps_do_not_wait_and_a_reused_buffer_is_read_in_stream_order(device, bus, recorder):
    output = on_device(0.0)
    with eventbus.track(bus=bus) as run:
        for step in range(5000):
            device.stream.append(lambda step=step: output.fill_(step))
            run.step(loss=output, lr=0.1)
        run.message("later")
        assert not bus.flush(0.05)
        assert of_kind(recorder.events, "step") == []
        device.run()

    assert [e.metrics for e in of_kind(recorder.events, "step")] == [{"loss": n, "lr": 0.1} for n in range(5000)]
    assert kinds(recorder.events)[-2:] == ["message", "run_end"]
    assert device.synchronizations == 0
    assert device.calling_threads == {threading.current_thread()}


def test_a_value_arrives_without_any_further_call(device, bus, recorder):
    with eventbus.track(bus=bus) as run:
        run.step(loss=on_device(math.nan))
        device.run()
        assert math.isnan(wait_until(lambda: of_kind(recorder.events, "step"))[0].metrics["loss"])


def test_means_take_device_values_and_weights_and_only_reading_them_waits(device, bus, recorder):
    with eventbus.track(bus=bus) as run:
        with run.evaluation() as val:
            for n in range(1, 1001):
                val.add(loss=on_device(float(n)), weight=on_device(n))
        assert device.synchronizations == 0
        assert val.metrics == {"loss": pytest.approx(667)}
        assert device.synchronizations == 1

    assert recorder.state.latest == {"val/loss": val.metrics["loss"]}


def test_pinned_cells_are_reused(device, bus):
    with eventbus.track(bus=bus) as run:
        for _ in range(20):
            for _ in range(400):
                run.step(loss=on_device(1.0))
            device.run()
            bus.flush()

    assert device.allocations == 1


def test_nothing_is_queued_during_a_graph_capture(device, bus, warned):
    with eventbus.track(bus=bus) as run:
        device.capturing = True
        run.step(loss=on_device(1.0))

    assert not device.stream
    assert device.allocations == 0
    assert "after replay()" in warned()[0]


def test_a_device_that_never_delivers_does_not_hold_back_the_crash_report(device, recorder, warned):
    with eventbus.Bus([recorder], close_seconds=1) as bus:
        run = eventbus.track(bus=bus)
        run.step(loss=on_device(1.0), lr=0.1)
        run.finish(error=RuntimeError("CUDA error: device-side assert triggered"))

    assert of_kind(recorder.events, "step")[0].metrics == {"lr": 0.1}
    assert recorder.state.status == "failed"
    assert warned() == ["eventbus: 1 values never arrived from their device"]


def test_another_accelerator_is_cloned_and_read_off_the_training_thread(bus, recorder):
    readers = []

    class OtherTensor(torch.Tensor):
        is_cpu = False
        device = torch.device("xpu")

        def item(self):
            readers.append(threading.current_thread())
            return super().item()

    loss = torch.tensor(1.0).as_subclass(OtherTensor)
    with eventbus.track(bus=bus) as run:
        run.step(loss=loss)
        loss.fill_(5)

    assert recorder.state.latest == {"loss": 1}
    assert len(readers) == 1
    assert readers[0] is not threading.current_thread()
