import contextlib
import io
import logging
import os
import shutil
import signal
import sys

import pytest
from companions import companions
from fake_discord import FakeDiscord
from support import Clock

import eventbus
from eventbus._bus.channel import open_channels
from eventbus._capture import devices
from eventbus._run.output import close_outputs
from eventbus.testing import Recorder

pytest.register_assert_rewrite("histories")

# Nothing in the developer's shell may steer a test, least of all to a real Discord channel.
for variable in list(os.environ):
    if variable.startswith(
        ("EVENTBUS_", "DISCORD_", "SLURM_", "APPRISE_", "MLFLOW_", "WANDB_", "AWS_", "FSSPEC_")
    ) or variable in (
        "RANK",
        "WORLD_SIZE",
        "NO_COLOR",
    ):
        del os.environ[variable]
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1,localhost"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of scripts would compile eventbus anew
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    KERAS_BACKEND="jax",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
)


def pytest_configure(config):
    """The scripts that tests start import the same helpers as the tests."""
    folders = [*map(str, config.getini("pythonpath")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.with_name(f"{tmp_path.name}-cache")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_companion_lingers(tmp_path, monkeypatch):
    """A companion whose service is down goes on for minutes. The data folder tells which ones are this test's."""
    monkeypatch.setenv("XDG_DATA_HOME", data_folder := str(tmp_path.with_name(f"{tmp_path.name}-data")))
    open_before = list(open_channels)
    yield
    close_outputs()  # of runs that the test has left open
    if companions(data_folder):
        for channel in [each for each in open_channels if each not in open_before]:
            channel.close()  # or it would start its companion again
        for pid, folder in companions(data_folder).items():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def absl_keeps_off_the_capture():
    """Its handler closes the stream that it was made with once another library, such as MLflow, sets up logging."""
    if (absl := sys.modules.get("absl.logging")) is not None:
        absl.get_absl_handler().python_handler.stream = io.StringIO()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture
def bus(recorder, clock):
    with eventbus.Bus([recorder], strict=True, clock=clock) as bus:
        yield bus


@pytest.fixture
def warned(caplog):
    """A function that gives eventbus's warnings so far."""
    return lambda: [r.getMessage() for r in caplog.records if r.name == "eventbus" and r.levelno >= logging.WARNING]


@pytest.fixture
def device(monkeypatch, clock):
    from slow_device import SlowDevice

    device = SlowDevice(clock)
    monkeypatch.setitem(devices.mailboxes, "cuda", devices.Mailbox(device))
    return device


@pytest.fixture
def discord_server(monkeypatch):
    import discord

    with FakeDiscord() as server:
        monkeypatch.setattr(discord.http.Route, "BASE", server.base)
        yield server
