import io
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from slow_device import on_device
from support import of_kind, wait_until

import eventbus
from eventbus._bus import dispatcher, inbox
from eventbus._capture.devices import Devices
from eventbus._capture.pictures import capture_images
from eventbus._support.fields import EVENT_BYTES, bytes_of

PIXELS = np.zeros((256, 256, 3), "uint8")


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(inbox, "_HOLDING_BYTES", 2**20)
    monkeypatch.setattr(inbox, "_BULKY_HOLDING_BYTES", 2**20)
    monkeypatch.setattr(dispatcher, "_MOST_WAITING_BYTES", 2**21)


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor, on_device, Image.fromarray])
def test_bytes_wait_as_bytes_and_are_counted(device, convert):
    (fields,) = capture_images("a", convert(PIXELS), None, Devices(), as_grid=False)
    device.run()

    assert fields["pixels"].read().dtype == np.uint8
    assert bytes_of({"pixels": fields["pixels"]}) == EVENT_BYTES + PIXELS.size


@pytest.mark.usefixtures("little_room")
def test_a_burst_is_kept_whole_in_little_memory(bus, recorder):
    with eventbus.track(bus=bus) as run:
        run.image("first", PIXELS)
        bus.flush()
        tracemalloc.start()
        for number in range(400):
            run.image(str(number), PIXELS)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert [each.name for each in of_kind(recorder.events, "image")] == ["first", *map(str, range(400))]
    assert peak < 100 * PIXELS.size


@pytest.mark.usefixtures("little_room")
def test_a_burst_behind_a_busy_device_is_held_back_and_loses_nothing(device, bus, recorder, monkeypatch):
    is_full, sleep = threading.Event(), dispatcher.sleep
    monkeypatch.setattr(dispatcher, "sleep", lambda seconds: (is_full.set(), sleep(seconds)))
    with eventbus.track(bus=bus) as run:
        run.step(loss=on_device(0.5))
        threading.Thread(target=lambda: (is_full.wait(60), device.run()), daemon=True).start()
        for number in range(40):
            run.image(str(number), np.full_like(PIXELS, number))

    images = [Image.open(io.BytesIO(each.png)) for each in of_kind(recorder.events, "image")]
    assert [each.getpixel((0, 0))[0] for each in images] == list(range(40))
    assert (of_kind(recorder.events, "step")[0].metrics, device.synchronizations) == ({"loss": 0.5}, 0)


@pytest.mark.usefixtures("little_room")
def test_a_hung_device_does_not_hold_a_burst_back_for_good(device, bus, recorder, monkeypatch, warned):
    monkeypatch.setattr(dispatcher, "_FULL_PATIENCE_SECONDS", 0.0)
    with eventbus.track(bus=bus) as run:
        run.step(loss=on_device(0.5))
        for number in range(40):
            run.image(str(number), PIXELS)
        wait_until(lambda: len(of_kind(recorder.events, "image")) == 40)
        device.run()

    assert warned() == ["eventbus: 1 values never arrived from their device"]
