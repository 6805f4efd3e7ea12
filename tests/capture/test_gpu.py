"""The device promises on real CUDA. Run with `pytest -m gpu`."""

import contextlib
import time

import pytest
import torch
from support import of_kind, run_script

import eventbus

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]

ABOUT_A_SECOND = 2_000_000_000  # cycles


@contextlib.contextmanager
def no_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def losses(recorder):
    return [event.metrics.get("loss") for event in of_kind(recorder.events, "step")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64])
def test_a_step_returns_while_the_device_is_still_busy(bus, recorder, dtype):
    loss = torch.zeros(1, dtype=dtype, device="cuda")
    with eventbus.track(bus=bus) as run:
        run.step(loss=loss.add_(1))  # loading a kernel for the first time can wait for the device
        with no_sync():
            torch.cuda._sleep(ABOUT_A_SECOND)
            for _ in range(49):
                run.step(loss=loss.add_(1))
            assert not torch.cuda.current_stream().query()

    assert losses(recorder) == list(range(1, 51))


def test_means_do_not_sync_until_read(bus):
    values = torch.arange(1.0, 5.0, device="cuda")
    with eventbus.track(bus=bus) as run:
        with no_sync(), torch.inference_mode(), run.evaluation() as val:
            for value in values:
                val.add(loss=value, weight=value)
        assert val.metrics == {"loss": 3}


def test_a_value_made_on_a_side_stream(bus, recorder):
    side = torch.cuda.Stream()
    with eventbus.track(bus=bus) as run, no_sync(), torch.cuda.stream(side):
        loss = torch.zeros((), device="cuda")
        torch.cuda._sleep(ABOUT_A_SECOND)
        run.step(loss=loss.add_(7))
        loss.add_(1)

    assert losses(recorder) == [7]


def test_a_capture_is_undisturbed_and_its_reused_output_is_right(bus, recorder):
    counter = torch.zeros((), device="cuda")
    graph = torch.cuda.CUDAGraph()
    with eventbus.track(bus=bus) as run:
        run.step(loss=counter)
        with torch.cuda.graph(graph):
            output = counter.add_(1) * 2
            run.log(inside=output)
            assert bus.flush()  # our threads do their work in the middle of the capture
        with no_sync():
            for _ in range(100):
                graph.replay()
                run.step(loss=output)

    assert losses(recorder) == list(range(0, 202, 2))
    assert "inside" not in recorder.state.latest


def test_outputs_of_a_model_compiled_to_cuda_graphs(bus, recorder):
    model = torch.compile(lambda x: (x * 2).sum(), mode="reduce-overhead")
    inputs = [torch.full((2,), float(n), device="cuda") for n in range(20)]
    with eventbus.track(bus=bus) as run:
        for x in inputs:
            loss = model(x)
            with no_sync():
                run.step(loss=loss)

    assert losses(recorder) == [4.0 * n for n in range(20)]


def test_a_matrix_is_copied_without_a_sync(bus, recorder):
    values = torch.eye(2, device="cuda")
    with eventbus.track(bus=bus) as run, no_sync():
        torch.cuda._sleep(ABOUT_A_SECOND)
        run.matrix("m", values)
        values.zero_()

    assert of_kind(recorder.events, "matrix")[0].values == ((1, 0), (0, 1))


def test_sampling_creates_no_context_and_then_finds_the_device_in_use():
    result = run_script("""
        import torch, eventbus
        from eventbus.testing import Recorder
        from support import of_kind, wait_until

        recorder = Recorder()
        with eventbus.track(sinks=[recorder], system=0.05) as run:
            wait_until(lambda: of_kind(recorder.events, "system_stats"))
            assert not torch.cuda.is_initialized()
            held = torch.empty(2**28, device=torch.cuda.device_count() - 1)
            names = {"gpu_memory_gib", "torch_peak_gib"}
            wait_until(lambda: run.step() or names <= of_kind(recorder.events, "system_stats")[-1].metrics.keys())
        assert recorder.state.end.system["torch_allocated_gib"] == 1
    """)

    assert result.returncode == 0, result.stderr


def test_many_values_of_several_dtypes_arrive_exact_without_a_sync(bus, recorder):
    values = {
        f"{dtype}/{n}": torch.tensor(n + 2**24 * (dtype == "int64"), dtype=getattr(torch, dtype), device="cuda")
        for dtype in ("float32", "bfloat16", "int64")
        for n in range(50)
    }
    with eventbus.track(bus=bus) as run:
        run.step(values)  # loading a kernel for the first time can wait for the device
        with no_sync():
            torch.cuda._sleep(ABOUT_A_SECOND)
            run.step(values)
            assert not torch.cuda.current_stream().query()

    assert of_kind(recorder.events, "step")[1].metrics == {name: value.item() for name, value in values.items()}


@pytest.mark.parametrize(("loader_seconds", "idle"), [(0, 0), (0.04, 50)])
def test_data_wait_and_times_follow_the_device(recorder, loader_seconds, idle):
    def loader():
        for _ in range(100):
            time.sleep(loader_seconds)
            yield torch.zeros(10) if loader_seconds else torch.zeros(10).cuda()

    loss, (start, end) = torch.zeros((), device="cuda"), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record(), torch.cuda._sleep(ABOUT_A_SECOND // 10), end.record(), loss.add_(1), torch.cuda.synchronize()
    twenty_ms = int(ABOUT_A_SECOND // 10 * 20 / start.elapsed_time(end))
    with eventbus.track(sinks=[recorder]) as run:
        for _ in run.batches(loader()):
            torch.cuda._sleep(twenty_ms)
            run.step(loss=loss.add_(1))

    assert recorder.state.end.system["data_wait_percent"] == pytest.approx(idle, abs=10)
    assert recorder.state.rate == pytest.approx(25 if loader_seconds else 50, rel=0.2)


def test_a_hung_kernel_is_one_incident_and_queued_work_is_waited_for(recorder):
    loss = torch.zeros((), device="cuda")
    with (
        eventbus.Bus([recorder], close_seconds=8) as bus,
        eventbus.track(bus=bus, alerts={"stall": {"seconds": 1}}) as run,
    ):
        for step in range(1, 61):
            torch.cuda._sleep(int(ABOUT_A_SECOND * (0.01 if step < 20 else 2.5 if step == 20 else 0.25)))
            run.step(loss=loss.add_(1))
            if step < 20:
                torch.cuda.synchronize()

    assert [(alert.rule, alert.level) for alert in recorder.state.alerts] == [("stall", "warning"), ("stall", "info")]
    assert losses(recorder) == list(range(1, 61))


@pytest.mark.parametrize("last_step", [50, 199])
def test_a_device_side_assert_fails_the_run_at_its_own_step(last_step):
    run_script(f"""
        import torch, eventbus
        table, rows = torch.nn.Embedding(10, 4).cuda(), torch.tensor([[1], [11]], device="cuda")
        with eventbus.track(sinks="jsonl:run.jsonl") as run:
            for step in range(1, {last_step} + 1):
                torch.cuda._sleep(2_000_000)
                run.step(loss=table(rows[int(step == 50)]).sum())
    """)

    end = list(eventbus.read_events("run.jsonl"))[-1]
    assert (end.status, end.step) == ("failed", 50)


@pytest.mark.parametrize("fused", [False, True])
def test_layers_and_histograms_add_no_sync_and_undo_the_scaler(bus, recorder, fused):
    model = torch.nn.Linear(4, 1, bias=False).cuda()
    optimizer, scaler = torch.optim.Adam(model.parameters(), fused=fused), torch.amp.GradScaler(init_scale=1024)
    ones = torch.ones(1, 4, device="cuda")
    with eventbus.track(bus=bus, model=model, layers=1) as run:
        scaler.scale(model(ones).sum()).backward()
        with no_sync() if fused else contextlib.nullcontext():  # otherwise the scaler itself waits
            scaler.step(optimizer)
        with no_sync():
            run.step()
            run.histogram("ones", ones)

    assert recorder.state.latest["layers/grad_norm/weight"] == 2
    assert sum(of_kind(recorder.events, "histogram")[0].counts) == 4
