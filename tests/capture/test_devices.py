import math
import threading
import time

import pytest
import torch
from slow_device import on_device
from support import kinds, of_kind, run_script, wait_until

import eventbus
from eventbus._capture import devices


def test_steps_do_not_wait_and_a_reused_buffer_is_read_in_stream_order(device, bus, recorder):
    output = on_device(0.0)
    with eventbus.track(bus=bus) as run:
        for step in range(5000):
            device.queue("kernel", lambda step=step: output.fill_(step))
            run.step(loss=output, lr=0.1)
        assert not bus.flush(0.05)
        assert of_kind(recorder.events, "step") == []
        device.run()

    assert [e.metrics for e in of_kind(recorder.events, "step")] == [{"loss": n, "lr": 0.1} for n in range(5000)]
    assert device.synchronizations == 0
    assert device.calling_threads == {threading.current_thread()}


def test_a_value_arrives_without_any_further_call(device, bus, recorder):
    with eventbus.track(bus=bus) as run:
        run.step(loss=on_device(math.nan))
        device.run()
        assert math.isnan(wait_until(lambda: of_kind(recorder.events, "step"))[0].metrics["loss"])


def test_weights_for_other_ranks_need_no_sync_and_reach_no_sink(device, bus, recorder, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with eventbus.track(bus=bus) as run:
        run.step(loss=on_device(2.0), weight=on_device(3))
        with run.evaluation() as val:
            val.add(loss=on_device(4.0), weight=on_device(5))
        device.run()

    assert (recorder.state.latest, device.synchronizations) == ({"loss": 2, "val/loss": 4}, 0)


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

    assert not device.pending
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


@pytest.mark.parametrize("call", ["step", "add", "evaluation"])
@pytest.mark.parametrize("count", [4, 145, 2000])
def test_the_device_operations_do_not_grow_with_the_number_of_metrics(device, bus, recorder, call, count):
    metrics = {f"m{n}": on_device(float(n)) for n in range(count)}
    with eventbus.track(bus=bus) as run, run.evaluation() as val:
        run.log(first=on_device(1.0))
        device.run()
        device.operations.clear()
        {"step": run.step, "add": run.add, "evaluation": val.add}[call](metrics)
        assert device.operations == {"stack": 1, "copy": 2}  # the values, and their receipt
        device.run()

    assert sum(value for name, value in recorder.state.latest.items() if name != "first") == sum(range(count))


@pytest.mark.parametrize("copies", [1, 5])
def test_each_dtype_arrives_exact_and_in_the_callers_order(device, bus, recorder, copies):
    values = {
        "int64": 2**53 - 1,
        "float32": 0.5,
        "int32": -(2**24) - 1,
        "bfloat16": -99840.0,
        "float16": 0.25,
        "bool": True,
    }
    values |= {"float64": 1 / 3, "uint8": 255, "float8_e4m3fn": 1.5}
    expected = {f"{name}/{n}": value for n in range(copies) for name, value in values.items()}
    with eventbus.track(bus=bus) as run:
        run.step({name: on_device([value], getattr(torch, name[:-2])) for name, value in expected.items()}, lr=0.1)
        device.run()

    assert list(recorder.state.latest.items()) == [*expected.items(), ("lr", 0.1)]


def follow(device, bus, clock, seconds):
    """Lets time pass as the device works, with the dispatcher looking in every second."""
    for _ in range(seconds):
        clock.advance(1)
        wait_until(lambda: bus.flush(0) or all(each.behind_at == clock() for each in lags(bus)))
        device.run(until=clock())
        bus.flush(0.03)


def lags(bus):
    return tuple(bus._channel._dispatcher._arrivals.lags.values())


def test_times_follow_the_device_when_the_host_runs_ahead(device, bus, recorder, clock):
    with eventbus.track(bus=bus) as run:
        for _ in run.epochs(1):
            for _ in range(5):
                device.queue("kernel", seconds=2)
                run.step(loss=on_device(1.0))
            with run.evaluation() as val:
                device.queue("kernel", seconds=3)
                val.add(loss=on_device(1.0))
        wait_until(lambda: lags(bus))
        follow(device, bus, clock, 13)

    assert [event.time - recorder.events[0].time for event in of_kind(recorder.events, "step")] == [2, 4, 6, 8, 10]
    assert [of_kind(recorder.events, kind)[0].seconds for kind in ("eval_end", "epoch_end")] == [3, 13]
    assert recorder.state.rate == 0.5


@pytest.mark.parametrize(("loader_seconds", "blocks", "idle"), [(0, True, 0), (1, False, 0), (4, False, 50)])
def test_data_wait_is_the_time_for_which_the_device_starved(device, bus, recorder, clock, loader_seconds, blocks, idle):
    def loader():
        for _ in range(100):
            clock.advance(loader_seconds)
            if blocks:  # as `.cuda()` does
                device.run()
                clock.now = max(clock(), device.time)
            device.run(until=clock())
            yield

    with eventbus.track(bus=bus, alerts=False) as run:
        run.log(first=on_device(1.0))
        for _ in run.batches(loader()):
            device.queue("kernel", seconds=2)
            run.step()
        device.run()
        clock.now = device.time

    assert recorder.state.end.system["data_wait_percent"] == pytest.approx(idle, abs=1)
    assert device.calling_threads == {threading.current_thread()}


def test_a_hung_kernel_is_one_incident_and_words_get_past_it(device, bus, recorder, clock):
    with eventbus.track(bus=bus) as run:
        for number in range(1, 21):
            clock.advance(1)
            device.queue("kernel", seconds=200 if number == 6 else 0)
            run.step(loss=on_device(1.0))
            device.run(until=clock())
            bus.flush(5 if number < 6 else 0)
        run.alert("the watchdog fired")
        clock.advance(100)
        wait_until(lambda: len(of_kind(recorder.events, "alert")) == 2)
        assert recorder.state.step == 5
        device.run()
        bus.flush()
        bus.flush()

    told = [(alert.rule, alert.level, alert.step) for alert in of_kind(recorder.events, "alert")]
    assert sorted(told) == [("stall", "info", 6), ("stall", "warning", 5), ("user", "warning", 20)]


@pytest.mark.parametrize(("last_step", "error"), [(199, RuntimeError("CUDA error: launch failed")), (50, None)])
def test_a_fault_ends_the_run_at_once_and_at_its_own_step(device, recorder, last_step, error):
    with eventbus.Bus([recorder], close_seconds=10_000) as bus:
        run = eventbus.track(bus=bus, total_steps=last_step)
        for step in range(1, last_step + 1):
            run.step(loss=on_device(1.0))
            if step < 50:
                device.run()
        device.error = RuntimeError("CUDA error: device-side assert triggered")
        run.finish(error=error)

    end = recorder.state.end
    assert (end.status, end.step, recorder.state.step, recorder.state.alerts[-1].step) == ("failed", 50, 50, 50)
    assert end.error.message.startswith("the device stopped delivering at step 50")
    assert end.error.message.endswith(str(error or device.error))


def test_the_end_waits_for_as_long_as_values_keep_arriving(device, recorder, clock, warned):
    def work():
        for _ in range(15):
            time.sleep(0.1)
            clock.advance(1)
            device.run(until=clock())

    with eventbus.Bus([recorder], close_seconds=1) as bus, eventbus.track(bus=bus) as run:
        for step in range(15):
            device.queue("kernel", seconds=1)
            run.step(loss=on_device(step))
        threading.Thread(target=work).start()

    assert ([event.metrics["loss"] for event in of_kind(recorder.events, "step")], warned()) == (list(range(15)), [])


def test_a_flush_that_timed_out_on_a_hung_device_does_not_cost_the_end(device, recorder):
    with eventbus.Bus([recorder], close_seconds=0.4) as bus, eventbus.track(bus=bus) as run:
        run.step(loss=on_device(1.0))
        assert not bus.flush(0.01)
        run.step(loss=on_device(1.0))

    assert kinds(recorder.events) == ["run_start", "step", "step", "alert", "run_end"]
    assert (recorder.state.status, recorder.state.end.error.type) == ("unknown", "DeviceHang")


def test_a_lazy_device_runs_no_graph_twice():
    result = run_script("""
        import torch, torch._lazy, torch._lazy.metrics, torch._lazy.ts_backend, eventbus
        from eventbus.testing import Recorder
        torch._lazy.ts_backend.init()

        def graphs(logs):
            weight = torch.ones(1).to("lazy")
            torch._lazy.mark_step()
            torch._lazy.metrics.reset()
            with eventbus.track(sinks=[recorder := Recorder()]) as run:
                for _ in range(5):
                    weight = weight * 2
                    run.step({"loss": weight.sum(), "twice": 2 * weight.sum()} if logs else {})
                    run.bus.flush(0.05)
                    torch._lazy.mark_step()
            print(sum(torch._lazy.metrics.counter_value(name) or 0 for name in ("UncachedCompile", "CachedCompile")))
            return [event.metrics.get("twice") for event in recorder.events[1:-1]]

        graphs(False), print(*graphs(True))
    """)

    assert result.stdout.splitlines() == ["5", "5", "4.0 8.0 16.0 32.0 64.0"], result.stderr


def test_a_thread_that_logs_while_another_makes_room_gets_memory_of_its_own(monkeypatch, device):
    mailbox, parcels, original = devices.mailboxes["cuda"], {}, torch.inference_mode

    def post(value):
        parcels[value] = mailbox.post([[on_device(value)]])

    def interrupted(mode):
        if threading.current_thread() is threading.main_thread() and 2.0 not in parcels:
            (other := threading.Thread(target=post, args=(2.0,))).start()
            other.join()
        return original(mode)

    post(0.0)
    monkeypatch.setattr(torch, "inference_mode", interrupted)
    post(1.0)
    device.run()

    assert {value: parcel.read() for value, parcel in parcels.items()} == {0: [0], 1: [1], 2: [2]}
