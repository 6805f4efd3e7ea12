"""The alert rules on real training, and on a device."""

import itertools
import math

import pytest
import torch
from alerting import alerts, steps
from sklearn.datasets import load_digits
from support import wait_until
from torch import nn

import eventbus


def test_a_gradient_scalers_overflows_are_no_alarm_until_they_persist(bus, recorder, clock):
    scaler = torch.amp.GradScaler("cpu")
    with eventbus.track(bus=bus) as run:
        for count in (12, 1, 40):
            steps(run, clock, count, grad_norm=math.inf)
            steps(run, clock, 1, grad_norm=1)
    scaler._enabled = False

    assert alerts(recorder) == [("nonfinite", "error", 16)]


def test_a_device_that_never_delivers_is_a_stall(device, bus, recorder, clock):
    from slow_device import on_device

    with eventbus.track(bus=bus) as run:
        steps(run, clock, 10)
        steps(run, clock, 60, loss=on_device(1.0))
        wait_until(lambda: alerts(recorder))
        device.run()

    assert alerts(recorder) == [("stall", "warning", 10), ("stall", "info", 11)]


def digits():
    torch.manual_seed(0)
    data = load_digits()
    return torch.tensor(data.data, dtype=torch.float32) / 16, torch.tensor(data.target)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


@pytest.mark.parametrize("batch_size", [1, 8, 256])
def test_a_healthy_classifier_gives_no_alert(bus, recorder, batch_size):
    images, labels = digits()
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    with eventbus.track(bus=bus) as run:
        for rows in torch.randint(len(labels), (3000, batch_size)):
            run.step(loss=descend(optimizer, nn.functional.cross_entropy(model(images[rows]), labels[rows])))

    assert (alerts(recorder), recorder.state.training_history["loss"][-1].low < 0.1) == ([], True)


def test_a_healthy_gan_gives_no_alert(bus, recorder):
    images, _ = digits()
    maker = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.Sigmoid())
    judge = nn.Sequential(nn.Linear(64, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1))
    making, judging = (torch.optim.Adam(net.parameters(), 1e-3, (0.5, 0.999)) for net in (maker, judge))
    soft = nn.functional.softplus
    with eventbus.track(bus=bus) as run:
        for real in itertools.islice(itertools.cycle(images.split(32)), 2500):
            fake = maker(torch.randn(32, 8))
            d_loss = descend(judging, soft(-judge(real)).mean() + soft(judge(fake.detach())).mean())
            run.step(d_loss=d_loss, g_loss=descend(making, soft(-judge(fake)).mean()))

    assert (alerts(recorder), recorder.state.step) == ([], 2500)
