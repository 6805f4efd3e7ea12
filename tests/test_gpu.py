"""The device promises on real CUDA. Run with `pytest -m gpu`."""

import contextlib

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
        with eventbus.track(sinks=[recorder], system=0.05):
            wait_until(lambda: of_kind(recorder.events, "system_stats"))
            assert not torch.cuda.is_initialized()
            held = torch.empty(2**28, device=torch.cuda.device_count() - 1)
            wait_until(lambda: "gpu_memory_gib" in of_kind(recorder.events, "system_stats")[-1].metrics)
        assert recorder.state.end.system["torch_allocated_gib"] == 1
    """)

    assert result.returncode == 0, result.stderr
