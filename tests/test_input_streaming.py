"""Large and mixed inputs through whole runs: what is saved, and what is refused."""

import threading
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, cli, failure_under_caps, folder_of, record_of, write_config
from input_helpers import noise, save_image
from PIL import Image
from scipy import ndimage

import runner
from runner.data.threads import AHEAD_BYTES, map_ahead

SAME = [{"type": "activation", "fn": "identity"}]
SOBEL = [{"type": "conv", "kernel": "sobel_x", "mode": "same"}]


def run(source, layers=SAME, save=None, **options):
    config = {"input": {"source": source, **options}, "layers": layers, "save": save or {}, "check": True}
    return runner.run(config, QUICK)


def pictures(folder):
    return {path.stem: np.asarray(Image.open(path)) for path in sorted((folder / "images").iterdir())}


def test_folder_of_photos_becomes_gradient_magnitude_pngs():
    sizes = {"a": (300, 520), "b é": (700, 260), "=c": (256, 256), "small": (9, 14)}
    photos = {name: noise(*size, 3, seed=size[0]) // (i + 1) for i, (name, size) in enumerate(sizes.items())}
    for name, pixels in photos.items():
        save_image(Path("photos", f"{name}.png"), pixels)
    folder = folder_of(cli("+experiment=gradient_magnitude", "input.source=photos", "save.output=true", *QUICK))
    scale, written = record_of(folder)["output"]["images"], pictures(folder)
    assert written.keys() == photos.keys()
    assert max(pixels.max() for pixels in written.values()) > 200
    for name, pixels in photos.items():
        gray = pixels @ [0.299, 0.587, 0.114] / 255
        expected = np.hypot(*(ndimage.sobel(gray, axis, mode="mirror") for axis in (0, 1)))
        np.testing.assert_allclose(np.load(folder / "output" / f"{name}.npy")[0, ..., 0], expected, atol=1e-5)
        step = (scale["white"] - scale["black"]) / 255
        np.testing.assert_allclose(scale["black"] + step * written[name], expected, atol=0.51 * step)


def test_every_layer_of_mixed_sizes_is_saved():
    for i, size in enumerate([(70, 90), (100, 66)]):
        save_image(Path("photos", f"{i}.png"), noise(*size))
    result = run("photos", [*SOBEL, {"type": "pool"}], {"layers": True})
    expected = ndimage.sobel(noise(100, 66) / 255, 1, mode="constant")
    np.testing.assert_allclose(np.load(result.dir / "layers/conv1/1.npy")[0, ..., 0], expected, atol=1e-5)
    assert np.load(result.dir / "layers/pool1/0.npy").shape == (1, 35, 45, 1)


def test_batch_size_changes_nothing_that_is_saved():
    np.save("x.npy", noise(11, 6, 7, 2))
    whole, streamed = (run("x.npy", SOBEL, {"layers": True}, batch_size=size) for size in (None, 4))
    assert [result.record["timing"]["batch_shape"][0] for result in (whole, streamed)] == [11, 4]
    for name in ("output.npy", "layers/conv1.npy"):
        assert (whole.dir / name).read_bytes() == (streamed.dir / name).read_bytes()
    for section in ("input", "output"):
        assert whole.record[section]["sha256"] == streamed.record[section]["sha256"]


def test_late_bright_example_rescales_the_earlier_pictures():
    x = np.float32([0, 1, 2, 5, 3]).reshape(5, 1, 1, 1)
    for size in (1, 2, 5):
        result = run(x, save={"images": True}, batch_size=size)
        assert [pixels.item() for pixels in pictures(result.dir).values()] == [0, 51, 102, 255, 153]
        assert result.record["output"]["images"] == {"folder": "images", "count": 5, "black": 0, "white": 5}


def test_pictures_are_colour_or_one_for_each_channel():
    colour = np.uint8([[[0, 51, 250], [250, 0, 102]]])
    np.testing.assert_array_equal(pictures(run(colour / 255, save={"images": True}).dir)["0"], colour)
    result = run(np.arange(4).reshape(2, 1, 1, 2), save={"images": True, "output": False}, batch_size=1)
    assert {name: x.item() for name, x in pictures(result.dir).items()} == {
        "0_c0": 0,
        "0_c1": 85,
        "1_c0": 170,
        "1_c1": 255,
    }
    assert not (result.dir / "output.npy").exists()


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([-0.9, 3.6, 0, "nan", "inf"], [5, 235, 51, 0, 255]),
        ([1000, 1001, 1000.25, 1000.75, 1000], [0, 255, 64, 191, 0]),
        ([7] * 5, [0] * 5),
        (["nan"] * 5, [0] * 5),
        ([-3 * 2.0**126, 3 * 2.0**126, -(2.0**126), 2.0**126, "-inf"], [0, 255, 85, 170, 0]),
    ],
)
def test_scale_spans_the_finite_values(row, expected):
    assert pictures(run([row], save={"images": True}).dir)["0"].tolist() == [expected]


SHARPEN = {"type": "conv", "kernel": "sharpen", "mode": "same"}
HIGH_PASS = {"type": "conv", "kernel": [[0, -1, 0], [-1, 4, -1], [0, -1, 0]], "mode": "same"}


@pytest.mark.parametrize(
    ("layers", "options"),
    [
        ([SHARPEN], {}),
        ([SHARPEN], {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}),
        ([{"type": "residual", "layers": [HIGH_PASS]}, {"type": "activation", "fn": "relu"}], {}),
    ],
)
def test_a_sharpened_photo_keeps_its_scale_and_clips(layers, options):
    photo = noise(80, 90, 3) // 2 + 60
    save_image(Path("photo.png"), photo)
    expected = ndimage.convolve(photo.astype(float), np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])[..., None])
    written = pictures(run("photo.png", layers, {"images": True}, **options).dir)["photo"]
    np.testing.assert_array_equal(written[1:-1, 1:-1], expected.clip(0, 255)[1:-1, 1:-1])


@pytest.mark.parametrize(
    ("layers", "asked", "scale"),
    [
        ([{"type": "conv", "kernel": "box"}, {"type": "pool"}], "auto", [0, 1]),
        ([{"type": "pool", "kind": "l2"}], "auto", [0.375, 0.4375]),
        ([{"type": "pool"}], "output", [0.1875, 0.21875]),
        ([{"type": "pool"}], [-1, 3], [-1, 3]),
    ],
)
def test_the_layers_or_save_range_choose_the_scale(layers, asked, scale):
    save_image(Path("dim.png"), np.uint8(np.kron([[48, 55]], np.ones((4, 4)))))
    images = run("dim.png", layers, {"images": True, "range": asked}).record["output"]["images"]
    assert [images["black"], images["white"]] == pytest.approx(scale, abs=0.01)


@pytest.mark.parametrize("asked", [[1, 1], [1], "wide", [0, "a"], 255])
def test_a_bad_range_is_refused(asked):
    with pytest.raises(runner.ConfigError, match=r"save\.range: .*\[black, white\]"):
        run([[1, 2]], save={"range": asked})


def test_pictures_need_an_image():
    with pytest.raises(runner.ConfigError, match=r"save\.images needs an image"):
        run([[1, 2]], [{"type": "flatten"}], {"images": True})


def test_image_that_breaks_off_exits_2_and_leaves_no_half_output():
    paths = [save_image(Path("photos", f"{i}.jpg"), noise(64, 64, 3)) for i in range(8)]
    paths[-1].write_bytes(paths[-1].read_bytes()[:-1000])
    message = cli("+experiment=gradient_magnitude", "input.source=photos", "input.batch_size=1", code=2).stderr
    assert "7.jpg" in message and "truncated" in message
    (folder,) = Path("outputs").glob("*/*")
    assert record_of(folder)["status"] == "failed"
    assert not list(folder.glob("*output*"))


def test_disk_that_fills_up_fails_the_run():
    arguments = ["+experiment=edges", "input.source=random", "input.shape=[64,256,256,1]", "input.batch_size=8"]
    assert "File too large" in failure_under_caps(*arguments, code=1, FSIZE=2**20)
    (folder,) = Path("outputs").glob("*/*")
    assert record_of(folder)["status"] == "failed"
    assert not list(folder.glob("*output*"))


ALIAS_BOMB = "vars:\n  v0: &v0 [1, 1]\n" + "".join(f"  v{i + 1}: &v{i + 1} [*v{i}, *v{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("source", "rest", "message"),
    [
        ("random, shape: [1000,100000,100000,3]", "layers: [{type: pool}]", "pixels; the limit"),
        ("random, shape: [1000000000000,8,8,3]", "layers: [{type: pool}]", "past the limit"),
        ("random, shape: [1,30000,30000,3]", "layers: [{type: pool}]", "of memory"),
        ("random, shape: [1000000000,32,32,1]", "layers: [{type: conv, filters: 999, size: 1}]", "would write"),
        ("random, shape: [1000000,4,4,2]", "layers: [{type: pool}]\nsave: {images: true}", "2,000,000 files"),
        ("sample, resize: 1000000", "layers: [{type: pool}]", "pixels; the limit"),
        ("sample", "layers: [{type: dense, units: 1000000}]", "parameters"),
        ("sample", "layers: [{type: conv, kernel: box, padding: 60000, stride: 60000}]", "of memory"),
        ("sample", "layers: [{type: block, repeat: 1000000000, layers: [{type: pool}]}]", "past the limit"),
        ("sample", f"layers: [{{type: pool}}]\n{ALIAS_BOMB}", "past the limit"),
    ],
    ids=["pixels", "values", "memory", "disk", "pictures", "resize", "weights", "padding", "repeats", "aliases"],
)
def test_oversized_job_is_refused_within_a_gigabyte_and_ten_seconds(source, rest, message):
    write_config("experiment/huge", f"input: {{source: {source}}}\n{rest}")
    assert message in failure_under_caps("+experiment=huge", code=2, AS=2**30, CPU=10)
    assert not Path("outputs").exists()


def test_reading_ahead_is_bounded_and_stops_with_its_consumer():
    started, threads = [], threading.active_count()
    results = map_ahead(started.append, range(100), AHEAD_BYTES)
    next(results)
    results.close()
    assert len(started) <= 2
    assert threading.active_count() <= threads
