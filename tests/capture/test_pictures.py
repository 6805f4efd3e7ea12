import io
import math

import numpy as np
import pytest
import torch
from PIL import Image
from slow_device import on_device
from support import kinds, load_board, of_kind

import eventbus
from eventbus import events as ev
from eventbus._view.matrix import draw


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png))).astype(int)


def drawn(values, **options):
    """The matrix as TensorBoard has it, one colour a cell."""
    with eventbus.Bus("tensorboard:board", strict=True) as bus, eventbus.track(bus=bus) as run:
        run.matrix("m", values, **options)
    image = pixels(load_board("board").Images("m")[0].encoded_image_string)[24:, 24:]
    zoom = len(image) // len(values)
    return image[::zoom, ::zoom]


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (torch.tensor([[0.0, 0.5, 1.0]], dtype=torch.bfloat16), {}, [[0, 128, 255]]),
        (np.array([[0, 7]], dtype="uint8"), {}, [[0, 7]]),
        ([[-2.0, 2.0, math.nan, math.inf]], {}, [[0, 255, 0, 255]]),
        (torch.tensor([[[0.0, 9.0]]]), {"value_range": (-1, 1)}, [[128, 255]]),
        (torch.tensor([1.0, 0, 0]).view(3, 1, 1), {}, [[[255, 0, 0]]]),
        (torch.tensor([1.0, 0, 0]).view(1, 1, 3), {"layout": "HWC"}, [[[255, 0, 0]]]),
        (Image.new("RGB", (1, 1), (1, 2, 3)), {}, [[[1, 2, 3]]]),
    ],
)
def test_layouts_and_ranges(bus, recorder, image, options, expected):
    with eventbus.track(bus=bus) as run:
        run.image("x", image, **options)

    assert pixels(of_kind(recorder.events, "image")[0].png).tolist() == expected


def test_each_image_of_a_batch_has_its_own_tag_and_is_copied_at_once():
    batch = torch.ones(2, 3, 4, 5, requires_grad=True)
    with eventbus.track(sinks=["tensorboard:board", "jsonl:run.jsonl"]) as run:
        run.image("fakes", batch)
        batch.detach().zero_()

    board, recorded = load_board("board"), of_kind(eventbus.read_events("run.jsonl"), "image")
    assert sorted(board.Tags()["images"]) == ["fakes/0", "fakes/1"]
    assert board.Images("fakes/1")[0].encoded_image_string == recorded[1].png
    assert (pixels(recorded[1].png).shape, pixels(recorded[1].png).min()) == ((4, 5, 3), 255)


def test_what_is_too_large_is_scaled_down_or_refused(bus, recorder, warned):
    with eventbus.track(bus=bus) as run:
        run.image("wide", torch.zeros(100, 5000))
        run.image("many", torch.zeros(40, 1, 2, 2))
        run.image("odd", torch.zeros(7, 7, 7, 7))
        run.matrix("large", torch.zeros(513, 2))
        run.matrix("ragged", [[1], [1, 2]])

    images = of_kind(recorder.events, "image")
    assert (len(images), images[0].width) == (33, 1024)
    causes = ["first 32", "(7, 7, 7, 7)", "limit is 512", "'ragged'"]
    assert all(cause in warning for cause, warning in zip(causes, warned(), strict=True))


def test_an_array_on_a_device_is_not_waited_for(device, bus, recorder):
    values = on_device([[1.0, 2.0]])
    with eventbus.track(bus=bus) as run:
        run.step(loss=1, corr_img_x=values)
        device.queue("overwrite", values.zero_)
        assert not bus.flush(0.05)
        device.run()

    assert kinds(recorder.events) == ["run_start", "step", "matrix", "run_end"]
    assert (recorder.events[2].step, recorder.events[2].values) == (1, ((1, 2),))


@pytest.mark.parametrize("cluster", [True, False])
def test_clustering_puts_related_variables_together_and_high_values_are_dark(cluster):
    groups = np.arange(6) % 2
    is_dark = drawn((groups[:, None] == groups) * 0.8 + 0.1, cluster=cluster).sum(axis=2) < 300

    order = np.sort(groups) if cluster else groups
    assert (is_dark == (order[:, None] == order)).all()


def test_clustered_rows_and_columns_keep_their_numbers():
    def labels_and_cells(cluster):
        image = pixels(draw(ev.Matrix(name="m", values=values.tolist(), cluster=cluster))[0])
        of_rows = [image[24 + 25 * at : 49 + 25 * at, :24].tobytes() for at in range(10)]
        of_columns = [image[:24, 24 + 25 * at : 49 + 25 * at].tobytes() for at in range(10)]
        return of_rows, of_columns, image[24::25, 24::25]

    values = np.eye(10) * 9
    values[2, 7] = values[7, 2] = 5
    (rows, columns, cells), (moved_rows, moved_columns, moved_cells) = map(labels_and_cells, (False, True))

    order = list(map(rows.index, moved_rows))
    assert (len(set(rows)), abs(order.index(2) - order.index(7))) == (10, 1)
    assert (moved_cells == cells[order][:, list(map(columns.index, moved_columns))]).all()


@pytest.mark.parametrize(
    ("values", "colours"),
    [
        ([[3.0]], 1),
        (np.ones((4, 4)), 1),
        (np.arange(15).reshape(3, 5), 15),
        (np.full((3, 3), math.nan), 1),
        ([[1e308, math.nan, -1e308], [math.inf, 0, 0], [-math.inf, 0, 0]], 4),
    ],
)
def test_awkward_matrices_are_drawn(values, colours):
    cells = drawn(values)

    assert (cells.shape[:2], len(np.unique(cells.reshape(-1, 3), axis=0))) == (np.shape(values), colours)


@pytest.mark.parametrize("shape", [(5, 3, 4, 6), (5, 4, 6, 3), (5, 5, 6)])
def test_a_batch_can_be_one_grid(shape, bus, recorder):
    batch = np.ones(shape) * np.arange(1, 6).reshape(-1, *[1] * (len(shape) - 1)) / 5
    with eventbus.track(bus=bus) as run:
        run.image("fakes", batch, grid=True, layout="NHWC" if shape[-1] == 3 else None)

    (image,) = of_kind(recorder.events, "image")
    pixels = np.asarray(Image.open(io.BytesIO(image.png)).convert("L"))
    assert (image.name, image.width) == ("fakes", 20)
    assert pixels[:: image.height // 2 + 1, ::7].tolist() == [[51, 102, 153], [204, 255, 0]]
