"""Targets follow their inputs through every transform and augmentation, and noise never reaches them."""

import numpy as np
import pytest
from input_helpers import all_values, noise, opened, save_image, targets_of
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from runner.config.training import Train
from runner.data import kept
from runner.data.images import Picture
from runner.errors import ConfigError
from runner.training.batches import TrainBatches

LAYOUTS = {1: "nwc", 2: "nhwc", 3: "ndhwc"}


def paired(x, y, **options):
    return opened(x, target=y, layout=LAYOUTS[x.ndim - 2], **options)


def batches(source, augment=None, seed=0, size=8):
    settings = Train.parse({"augment": augment, "validation": 0, "batch_size": size})
    return TrainBatches(source.training_splits(settings)[0], settings, seed, "float32")


def ramps(*size, count=20):
    """Each cell holds where its centre is, as a share of each axis."""
    grid = np.stack(np.meshgrid(*((np.arange(n) + 0.5) / n for n in size), indexing="ij"), -1)
    return grid[None].repeat(count, 0)


@pytest.mark.parametrize("seed", range(8))
def test_resize_and_crop_are_pillows(seed, tmp_path):
    height, width, *size = np.random.default_rng(seed).integers(5, 60, 4).tolist()
    pixels = noise(height, width, 3, seed=seed)
    planes = [Image.fromarray(plane / np.float32(255)).resize(size[::-1], 2) for plane in pixels.transpose(2, 0, 1)]
    top, left = ((length - 4) // 2 for length in size)
    found = all_values(opened(save_image(tmp_path / "a.png", pixels), resize=size, crop=4))
    np.testing.assert_allclose(found[0], np.dstack(planes)[top : top + 4, left : left + 4], atol=1e-6)


def test_a_mask_is_resized_by_nearest_cell_and_ignored_where_it_is_shifted_in():
    masks = noise(3, 9, 15) % 2 * 7
    found = targets_of(paired(noise(3, 9, 15, 1), masks, resize=[6, 20], crop=[4, 18], shift=[1, -2]))
    resized = np.array([Image.fromarray(mask).resize((20, 6), Image.Resampling.NEAREST) for mask in masks], int)
    expected = np.pad(resized[:, 1:4, 3:19], [(0, 0), (1, 0), (0, 2)], constant_values=-1)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("size", [(24,), (24, 18), (12, 14, 16)])
@pytest.mark.parametrize("augment", [{"flip": True, "shift": 2}, {"crop": 0.3, "flip": True, "shift": 1}])
def test_a_finer_target_stays_on_its_input(size, augment):
    source = paired(ramps(*size), ramps(*(2 * n for n in size)), crop=[n - 2 for n in size], training=True)
    [batch] = batches(source, augment, size=16).epoch(0)
    halves = batch.targets.reshape(16, *(part for n in size for part in (n - 2, 2)), -1)
    coarse, inner = halves.mean(tuple(range(2, 2 * len(size) + 1, 2))), (slice(None), *[slice(2, -2)] * len(size))
    np.testing.assert_allclose(coarse[inner], batch.values[inner], atol=1e-5)
    assert len({example.tobytes() for example in batch.values}) > 4


def test_the_target_of_a_valid_convolution_stays_on_its_input():
    x = np.random.default_rng(0).random((20, 12, 15, 1), np.float32)
    source = paired(x, x[:, 1:-1, 2:-2], crop=[9, 12], training=True)
    np.testing.assert_array_equal(targets_of(source), all_values(source)[:, 1:-1, 2:-2])
    for batch in batches(source, {"flip": True, "shift": 1}).epoch(0):
        np.testing.assert_array_equal(batch.targets[:, 1:-1, 1:-1], batch.values[:, 2:-2, 3:-3])
    with pytest.raises(ConfigError, match=r"train\.augment\.crop cannot rescale"):
        batches(source, "crop")
    with pytest.raises(ConfigError, match=r"input\.resize cannot rescale"):
        paired(x, x[:, 1:-1, 2:-2], resize=8)


def test_a_coarser_target_moves_by_whole_cells_or_is_refused():
    x = noise(20, 20, 24, 1).repeat(2, 1).repeat(2, 2) / 255
    source = paired(x, x[:, ::2, ::2], training=True)
    for batch in batches(source, {"shift": 3}).epoch(0):
        np.testing.assert_array_equal(batch.targets, batch.values[:, ::2, ::2])
    with pytest.raises(ConfigError, match="multiples of 2"):
        paired(x, x[:, ::2, ::2], crop=38)
    with pytest.raises(ConfigError, match="the inputs' middle, or the whole"):
        paired(x[:, :8, :8], x[:, :4, :4], shift=[2, 2])


def test_augmented_masks_keep_their_classes_and_their_place():
    masks = (noise(20, 4, 4) % 2 * 5).repeat(8, 1).repeat(8, 2)
    [batch] = batches(paired(masks[..., None] / 5, masks, training=True), ["crop", "flip", "shift"], size=16).epoch(0)
    counted = batch.targets != -1
    assert set(np.unique(batch.targets)) == {-1, 0, 5} and counted[:, 2:-2, 2:-2].all()
    assert (abs(batch.values[..., 0] - batch.targets / 5)[counted] <= 0.75).all()


def test_flips_and_shifts_are_drawn_as_recorded_runs_drew_them():
    source = paired(noise(20, 5, 7, 2), np.arange(20) % 2, training=True)
    split, rng = source.training_splits(Train(validation=0))[0], np.random.default_rng([3, 1])
    found = batches(source, ["flip", "shift"], seed=3).epoch(1)
    for places, batch in zip(rng.permutation(16).reshape(2, 8), found, strict=True):
        x = split.take(places, "float32")
        x = np.pad(np.where(rng.random((8, 1, 1, 1)) < 0.5, x[:, :, ::-1], x), [(0, 0), (2, 2), (2, 2), (0, 0)], "edge")
        windows = sliding_window_view(x, (5, 7), axis=(1, 2))[np.arange(8), *rng.integers(5, size=(2, 8))]
        np.testing.assert_array_equal(batch.values, np.moveaxis(windows, 1, -1))


@pytest.mark.parametrize("loss", ["auto", "mse"])
def test_mixup_blends_targets_as_it_blends_inputs(loss):
    labels = np.arange(40) % 4
    source = paired(np.ones((40, 3, 3, 1)) * labels[:, None, None, None], labels, loss=loss, training=True)
    for values, targets, partners, share in batches(source, {"mixup": 2}).epoch(0):
        mixed = targets[:, 0] if loss == "mse" else share * targets + (1 - share) * partners
        np.testing.assert_allclose(values[:, 0, 0, 0], mixed, atol=1e-6)
        assert (mixed != mixed.round()).any()


def test_noise_is_fixed_for_evaluation_and_fresh_in_training():
    options = {"target": "input", "noise": 0.1, "std": 0.5, "training": True}
    source = opened("digits", **options)
    added = all_values(source) - targets_of(source)
    assert added.std() == pytest.approx(0.2, rel=0.02) and abs(added[:, 0, 0, 0].std() - 0.2) < 0.03
    np.testing.assert_array_equal(all_values(source, 7), all_values(source))
    np.testing.assert_array_equal(all_values(opened("digits", limit=5, **options)), all_values(source)[:5])
    assert not np.array_equal(all_values(opened("digits", seed=1, **options)), all_values(source))
    first, again, second = (next(batches(source, size=256).epoch(number)) for number in (0, 0, 1))
    np.testing.assert_array_equal(first.values, again.values)
    noises = [(batch.values - batch.targets).ravel() for batch in (first, second)]
    assert abs(np.corrcoef(noises)[0, 1]) < 0.05 and noises[0].std() == pytest.approx(0.2, rel=0.03)


@pytest.mark.parametrize(("room", "decodes"), [(2**30, 16), (10 * 8 * 8 * 4, 22)])
def test_pictures_are_decoded_once_while_there_is_room(room, decodes, tmp_path, monkeypatch):
    for i, pixels in enumerate(x := noise(20, 8, 8)):
        save_image(tmp_path / f"{i}.png", pixels)
    decoded, decode = [], Picture.decode
    monkeypatch.setattr(Picture, "decode", lambda *given, **named: decoded.append(1) or decode(*given, **named))
    monkeypatch.setattr(kept, "_MEMORY_BYTES", 1000), monkeypatch.setattr(kept, "_DISK_BYTES", room)
    epochs = batches(opened(tmp_path, target="input", training=True))
    for number in range(2):
        found = np.concatenate([batch.values[..., 0] for batch in epochs.epoch(number)])
        order = np.concatenate([plan.places for plan in epochs.plans(number)])
        np.testing.assert_allclose(found, x[np.arange(20) % 5 != 1][order] / 255, atol=1e-7)
    assert len(decoded) == decodes
