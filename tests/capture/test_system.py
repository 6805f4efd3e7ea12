import threading
from types import SimpleNamespace

import pynvml
import pytest
import torch
from lightning_modules import Module
from slow_device import on_device
from support import board_scalars, of_kind, run_script, wait_until
from trainers import Net, Stream, examples, hf_trainer, lightning_trainer

import eventbus
from eventbus._capture import allocator
from eventbus._monitor import gpu

GIB = 2**30


def test_figures_reach_tensorboard_and_the_summary(recorder, capfd):
    with eventbus.track(sinks=["terminal", "tensorboard:board", recorder], system=0.01) as run:
        for _ in run.batches([1]):
            run.count(samples=4)
        wait_until(lambda: any("samples_per_second" in e.metrics for e in of_kind(recorder.events, "system_stats")))

    names = ("memory_gib", "cpu_percent", "disk_free_gib", "samples_per_second", "data_wait_percent")
    assert set(board_scalars("board")) == {f"system/{name}" for name in names}
    assert 0.01 < recorder.state.end.system["memory_gib"] < 64
    assert " samples/s  data wait " in capfd.readouterr().out


def test_data_wait_and_throughput(device, bus, recorder, clock):
    def slow_loader():
        for _ in range(10):
            clock.advance(1)
            yield

    with eventbus.track(bus=bus, peak_tflops=5) as run:
        for _ in run.batches(slow_loader()):
            device.queue("kernel", seconds=3)
            clock.advance(3)
            run.count(samples=8, tokens=on_device(400), flops=8e12)
        device.run()

    figures = recorder.state.end.system
    assert (figures["data_wait_percent"], figures["samples_per_second"], figures["tokens_per_second"]) == (25, 2, 100)
    assert (figures["tflops_per_second"], figures["mfu_percent"]) == (2, 40)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("framework", ["huggingface", "lightning"])
def test_data_wait_counts_and_alerts_work_through_a_framework(bus, recorder, clock, framework):
    def slowly(items):
        for item in items:
            clock.advance(0.5)
            yield item

    def compute(call):
        clock.advance(3)
        watcher.run.count(samples=2)
        bus.flush()
        return float("nan") if call == 20 else 1

    data = Stream(slowly(examples(100)))
    trainer = hf_trainer(Net(compute), {"train_dataset": data}, max_steps=50)
    trainer = trainer if framework == "huggingface" else lightning_trainer(max_epochs=1)
    watcher = eventbus.attach(trainer, bus=bus, alerts={"nonfinite": {"stop": True}})
    if framework == "huggingface":
        trainer.train()
    else:
        trainer.fit(Module(fault=compute), torch.utils.data.DataLoader(data, 2))

    state = recorder.state
    assert (state.status, state.step, state.alerts[0].step) == ("stopped", 21, 20)
    assert state.end.system["data_wait_percent"] == pytest.approx(25, abs=2)
    assert state.end.system["samples_per_second"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("fault", ["hangs", "raises"])
def test_a_bad_source_of_figures_does_not_touch_the_run(monkeypatch, bus, recorder, warned, fault):
    asked, release = [], threading.Event()

    def figures(_):
        asked.append(threading.current_thread())
        return 1 / 0 if fault == "raises" else release.wait(60) and {}

    monkeypatch.setattr(gpu.Nvml, "figures", figures)
    with eventbus.track(bus=bus, system=0.001) as run:
        wait_until(lambda: len(asked) > 3 * (fault == "raises"))
        for _ in range(1000):
            run.step(loss=1)
    assert (recorder.state.status, len(warned())) == ("finished", fault == "raises")
    assert threading.current_thread() not in asked
    release.set()


@pytest.fixture
def second_of_two_gpus(monkeypatch):
    """Stands in for the driver. The process uses CUDA's device 1, which NVML knows by its UUID."""

    def by_uuid(uuid):
        if uuid != "GPU-b":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return "handle"

    def no_sensor(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    cuda = {
        "is_initialized": lambda: True,
        "device_count": lambda: 2,
        "max_memory_reserved": lambda index: index * 79 * GIB,
        "memory_reserved": lambda index: index * 79 * GIB,
        "memory_allocated": lambda index: index * 70 * GIB,
        "max_memory_allocated": lambda index: index * 78 * GIB,
        "get_device_properties": lambda index: SimpleNamespace(uuid="ab"[index], total_memory=80 * GIB),
    }
    nvml = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": by_uuid,
        "nvmlDeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=93),
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(used=80 * GIB, total=80 * GIB),
        "nvmlDeviceGetPowerUsage": no_sensor,
        "nvmlDeviceGetTemperature": lambda handle, sensor: 61,
    }
    callers = set()

    def noted(function):
        return lambda *arguments: callers.add(threading.current_thread()) or function(*arguments)

    monkeypatch.setattr(allocator, "latest", None)
    for module, functions in ((torch.cuda, cuda), (pynvml, nvml)):
        for name, function in functions.items():
            monkeypatch.setattr(module, name, noted(function) if "memory_" in name else function)
    return callers


def test_an_out_of_memory_report_has_the_figures_of_the_device_in_use(second_of_two_gpus, recorder, capfd):
    run = eventbus.track(sinks=["terminal", recorder], system=0.01)
    wait_until(lambda: run.step() or of_kind(recorder.events, "alert"))
    run.finish(error=torch.OutOfMemoryError("CUDA out of memory"))

    report = " ".join(capfd.readouterr().out.split())
    assert "GPU 93% 61 C GPU memory 80.0 GiB GPU size 80.0 GiB allocated 70.0 GiB reserved 79.0 GiB peak 78.0" in report
    assert [alert.rule for alert in recorder.state.alerts] == ["gpu_memory"]
    assert second_of_two_gpus == {threading.current_thread()}  # any other could freeze the process during a hang


def test_a_jax_array_is_read_without_blocking_and_survives_donation():
    # In a process of its own: JAX's threads make a later fork unsafe.
    result = run_script("""
        import jax, jax.numpy as jnp
        import eventbus
        from eventbus.testing import Recorder

        @jax.jit
        def slow(x):
            return jax.lax.fori_loop(0, 60, lambda _, x: jnp.tanh(x @ x), x)[0, 0] + 1

        donate = jax.jit(lambda x: x + 1, donate_argnums=0)
        matrix, recorder = jnp.ones((700, 700)), Recorder()
        donate(slow(matrix).copy()).block_until_ready()
        with eventbus.track(sinks=[recorder]) as run:
            loss = slow(matrix)
            run.step(loss=loss, small=jnp.bfloat16(0.5), wide=matrix)
            assert not loss.is_ready()
            donate(loss)
            assert loss.is_deleted()
            with run.evaluation() as val:
                val.add(loss=slow(matrix), weight=jnp.int32(3))
            assert val.metrics == {"loss": 2}
            jax.jit(lambda x: run.log(traced=x))(1.0)
        assert recorder.state.latest == {"loss": 2, "small": 0.5, "val/loss": 2}, recorder.state.latest
    """)

    assert result.returncode == 0, result.stderr
    assert ("'wide' is skipped" in result.stderr, "being traced" in result.stderr) == (True, True)


@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA A100-SXM4-80GB", 312),
        ("NVIDIA L40", None),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
    ],
)
def test_a_devices_peak_is_known_or_not_guessed(monkeypatch, name, peak):
    monkeypatch.setattr(allocator, "latest", allocator.Reading(0, SimpleNamespace(name=name), 0, 0, 0))

    assert gpu.peak_tflops() == peak


@pytest.mark.filterwarnings("ignore")
def test_hugging_face_counts_samples_tokens_and_flops_by_itself(bus, recorder, clock):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=9, n_positions=8))
    model.register_forward_hook(lambda *_: clock.advance(1))
    row = {"input_ids": torch.arange(8), "labels": torch.arange(8), "attention_mask": (torch.arange(8) < 5).long()}
    trainer = hf_trainer(model, {"train_dataset": [row] * 8}, gradient_accumulation_steps=2)
    eventbus.attach(trainer, bus=bus)
    trainer.train()

    figures = recorder.state.end.system
    assert (figures["samples_per_second"], figures["tokens_per_second"]) == (2, 10)
    assert figures["tflops_per_second"] * 1e12 * 8 == pytest.approx(trainer.state.total_flos)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["plain", "data parallel", "sharded"])
def test_trainers_mfu_counts_all_the_weights_and_all_the_devices(monkeypatch, bus, recorder, clock, how):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=9, n_positions=8))
    model.register_forward_hook(lambda *_: clock.advance(1))
    weights, row = (
        model.num_parameters(exclude_embeddings=True),
        dict.fromkeys(("input_ids", "labels"), torch.arange(8)),
    )
    trainer = hf_trainer(model, {"train_dataset": [row] * 8})
    if how == "data parallel":
        trainer.args._n_gpu, trainer._wrap_model = 2, lambda model, *_, **__: model
    if how == "sharded":  # as ZeRO-3 leaves them
        for each in model.parameters():
            each.ds_numel = each.numel()
        model.num_parameters = lambda **_: 0
    eventbus.attach(trainer, bus=bus, peak_tflops=1)
    trainer.train()

    figures = recorder.state.end.system
    flops = 6 * weights * figures["tokens_per_second"]
    assert figures["mfu_percent"] == pytest.approx(100 * flops / 1e12 / (2 if how == "data parallel" else 1))


def test_a_plain_loops_mfu_counts_the_devices_of_data_parallel(bus, recorder, clock):
    model = torch.nn.DataParallel(torch.nn.Linear(1, 1))
    model.device_ids = [0, 1, 2, 3]
    with eventbus.track(bus=bus, model=model, peak_tflops=1) as run:
        clock.advance(1)
        run.count(flops=2e12)

    assert recorder.state.end.system["mfu_percent"] == 50
