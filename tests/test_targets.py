"""What a source's targets are taken to be, and which input each belongs to."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from input_helpers import noise, opened, save_image, targets_of
from PIL import Image

from runner.config.training import Train
from runner.data.summary import summary_lines
from runner.errors import ConfigError

X = noise(10, 6, 6)
MASKS = noise(10, 6, 6, seed=1) % 3
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pictures(pattern, arrays):
    return [save_image(Path(pattern.format(i)), array) for i, array in enumerate(arrays)]


def masks_read(masks, **options):
    pictures("d/images/{}.png", X), pictures("d/masks/{}.png", masks)
    return opened("d", **{"loss": "cross_entropy"} | options)


@pytest.mark.parametrize(
    ("y", "loss", "kind", "shape", "classes"),
    [
        (np.arange(10) % 3, "auto", "classes", (), 3),
        (np.arange(10.0)[:, None] % 3, "auto", "classes", (), 3),
        (np.arange(10) % 3, "mse", "numbers", (1,), None),
        (RNG.normal(size=10), "auto", "numbers", (1,), None),
        (RNG.integers(9, size=(10, 4)), "auto", "numbers", (4,), None),
        (np.eye(3)[np.arange(10) % 3], "bce", "multilabel", (3,), 3),
        (RNG.random((10, 5)) < 0.5, "auto", "multilabel", (5,), 5),
        (MASKS, "auto", "mask", (6, 6), 3),
        (MASKS.astype(int)[..., None], "auto", "mask", (6, 6), 3),
        (MASKS.reshape(10, -1), "cross_entropy", "mask", (6, 6), 3),
        ((MASKS > 0).astype(np.float32), "auto", "mask", (6, 6), 2),
        (MASKS.astype(float), "mse", "image", (6, 6, 1), None),
        (MASKS % 2, "mse", "image", (6, 6, 1), None),
        (noise(10, 6, 6, 5) % 2, "bce", "image", (6, 6, 5), None),
        (RNG.normal(size=(10, 4, 4, 2)), "auto", "image", (4, 4, 2), None),
    ],
)
def test_an_npz_holds_targets_of_any_shape(y, loss, kind, shape, classes):
    np.savez("d.npz", x=X, y=y)
    source = opened("d.npz", loss=loss)
    assert (source.targets.kind, source.target_shapes, source.targets.classes) == (kind, {(6, 6, 1): shape}, classes)
    np.testing.assert_allclose(targets_of(source, 3), y.reshape(10, *shape), rtol=1e-6)


@pytest.mark.parametrize(
    ("y", "loss", "words"),
    [
        (np.arange(10) - 3, "auto", "train.loss"),
        (MASKS.astype(float), "auto", "masks or images; set train.loss"),
        (RNG.random((10, 6, 6)), "cross_entropy", "example 1 is not a mask"),
        (RNG.random((10, 3)), "cross_entropy", "mse for numbers"),
        (RNG.normal(size=(10, 3)), "bce", "from 0 to 1"),
        (np.array(list("ababababab")), "mse", "'a' of example 1 is not a number"),
        (np.append(RNG.random(9), np.nan), "auto", "nan of example 10"),
        (MASKS[:9], "auto", "10 examples but 9 targets"),
    ],
)
def test_targets_that_do_not_suit_the_loss(y, loss, words):
    np.savez("d.npz", x=X, y=y)
    with pytest.raises(ConfigError, match=words):
        opened("d.npz", loss=loss)


@pytest.mark.parametrize(("layout", "size"), [("nw", (9,)), ("ncw", (1, 9)), ("ndhw", (3, 4, 5)), ("nchw", (1, 4, 5))])
def test_masks_of_signals_and_volumes(layout, size):
    x = noise(10, *size)
    np.savez("d.npz", x=x, y=x % 3)
    np.testing.assert_array_equal(targets_of(opened("d.npz", layout=layout)), x.squeeze() % 3)


def test_a_folder_of_npy_files_reads_like_an_npz():
    Path("d").mkdir()
    for name, array in {"x_train": X[:7], "y_train": MASKS[:7], "X_test": X[7:], "y_test": MASKS[7:]}.items():
        np.save(f"d/{name}.npy", array)
    source = opened("d")
    np.testing.assert_array_equal(targets_of(source), MASKS[7:])
    assert len(source.files) == 4
    assert "test 3 (X_test); not used: train 7 (x_train)" in summary_lines(source.describe(None))


@pytest.mark.parametrize(
    ("inputs", "targets"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("set/imgs/a{}.png", "set/labels/a{}_mask.png"),
        ("JPEGImages/img{:03}.jpg", "SegmentationClass/seg_{}.png"),
        ("images/{}_training.tif", "gt/{}_manual1.png"),
        ("{}.jpg", "{}_mask.png"),
        ("case{}/image.png", "case{}/mask.png"),
    ],
)
def test_pairs_as_people_bring_them(inputs, targets):
    files = pictures(f"d/{inputs}", X) + pictures(f"d/{targets}", MASKS)
    source = opened("d", loss="cross_entropy")
    np.testing.assert_array_equal(targets_of(source), MASKS)
    assert set(source.files) == set(files)


@pytest.mark.parametrize("pattern", ["{split}/{side}", "{side}/{split}", "all/{split}_{side}"])
def test_pairs_inside_or_around_splits(pattern):
    for split, rows in {"train": slice(6), "val": slice(6, 8), "test": slice(8, 10)}.items():
        for side, arrays in {"images": X, "masks": MASKS}.items():
            pictures(f"d/{pattern.format(split=split, side=side)}/{{}}.png", arrays[rows])
    source = opened("d", training=True)
    found = [targets_of(split) for split in (*source.training_splits(Train()), source)]
    np.testing.assert_array_equal(np.concatenate(found), MASKS)


def test_a_test_split_without_masks_is_left_out():
    pictures("d/train/images/{}.png", X), pictures("d/train/masks/{}.png", MASKS), pictures("d/test/images/{}.png", X)
    source = opened("d", training=True)
    assert source.count == 2 and "passed over test/" in source.describe(Train())["notes"][0]


@pytest.mark.parametrize(
    "names", [("noisy", "clean"), ("mask", "no_mask"), ("mask", "nomask"), ("a/images", "b/images")]
)
def test_class_folders_that_look_like_pairs_stay_classes(names):
    for name in names:
        pictures(f"d/{name}/{name.replace('/', '')}{{}}.png", X)
    assert {opened("d", training=True, loss=loss).targets.kind for loss in ("auto", "bce")} == {"classes"}


def test_noisy_and_clean_are_pairs_for_a_loss_on_images():
    pictures("d/noisy/{}.png", X), pictures("d/clean/{}.png", X[::-1])
    for source in (opened("d", loss="l1"), opened("d", target="d/clean"), opened("d/noisy", target="d/clean/*.png")):
        np.testing.assert_allclose(targets_of(source)[..., 0], X[::-1] / 255, atol=1e-7)
        assert source.white == 1


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: Path("d/masks/3.png").unlink(), r"no target for d/images/3\.png"),
        (lambda: Path("d/images/3.png").unlink(), r"no input for the target d/masks/3\.png"),
        (lambda: save_image(Path("d/masks/3.bmp"), MASKS[0]), r"3\.bmp, d/masks/3\.png are all targets of one"),
        (lambda: save_image(Path("d/masks/3.png"), MASKS[0, :5]), r"d/masks/3\.png is 5x6 for an input of 6x6"),
        (lambda: save_image(Path("d/masks/1.png"), MASKS[0, :5]), r"d/masks/1\.png is 5x6 for an input of 6x6"),
    ],
)
def test_a_faulty_pair_is_named(spoil, words):
    masks_read(MASKS), spoil()
    with pytest.raises(ConfigError, match=words):
        opened("d", training=True).training_splits(Train())
    assert opened("d").count >= 9  # A filter needs no targets.


@pytest.mark.parametrize(
    ("stored", "options", "numbers"),
    [
        ([0, 255, 255], {}, [0, 1, 1]),
        ([0, 2, 255], {}, [0, 2, -1]),
        ([0, 255, 255], {"ignore": 255}, [0, -1, -1]),
        ([0, 1, 2], {"ignore": 0}, [-1, 1, 2]),
        ([0, 2, 255], {"ignore": False}, [0, 1, 2]),
        ([0, 128, 255], {}, [0, 1, 2]),
        ([[0] * 3, [2] * 3, [255] * 3], {}, [0, 2, -1]),
        ([[255, 0, 0], [0, 0, 0], [0, 0, 255]], {}, [2, 0, 1]),
    ],
)
def test_stored_values_become_class_numbers(stored, options, numbers):
    source, expected = masks_read(np.array(stored)[MASKS], **options), np.array(numbers)[MASKS]
    np.testing.assert_array_equal(targets_of(source), expected)
    np.testing.assert_array_equal(source.targets.counts(), np.bincount(expected[expected >= 0], minlength=2))


@pytest.mark.parametrize("shared", [True, False])
def test_a_palette_counts_by_its_places_unless_each_file_has_its_own(shared):
    for i, path in enumerate(masks_read(MASKS).files[10:]):
        order = np.roll([0, 1, 2], 0 if shared else i)
        image = Image.fromarray(order.argsort().astype(np.uint8)[MASKS[i]])
        image.putpalette(np.array([[9, 0, 0], [0, 9, 0], [0, 0, 9]], np.uint8)[order].tobytes())
        image.save(path)
    np.testing.assert_array_equal(targets_of(opened("d")), MASKS if shared else 2 - MASKS)


def test_masks_that_jpeg_has_blurred():
    discs = np.hypot(*np.ogrid[-24:24, -24:24]) < np.arange(8, 18)[:, None, None]
    pictures("d/images/{}.png", discs), pictures("d/masks/{}.jpg", discs * 255)
    np.testing.assert_array_equal(targets_of(opened("d", training=False)), discs)
    pictures("d/masks/{}.jpg", discs[..., None] * [200, 30, 90])
    with pytest.raises(ConfigError, match="more than 64 colours"):
        opened("d", loss="cross_entropy")


def test_pages_of_a_tiff_pair_in_order():
    tifffile.imwrite("volume.tif", X), tifffile.imwrite("labels.tif", MASKS)
    np.testing.assert_array_equal(targets_of(opened("volume.tif", target="labels.tif")), MASKS)
    np.testing.assert_array_equal(targets_of(opened("volume.tif", target="labels.tif", layout="dhw")), MASKS[None])


def test_one_pair_is_trained_on_and_nothing_is_held_out():
    np.savetxt("y.csv", target := RNG.normal(size=(4, 4)), delimiter=",")
    for given in ("y.csv", target.tolist(), target):
        source = opened(X[0].tolist(), target=given, training=True)
        training, validation = source.training_splits(Train())
        assert (source.is_trained_on, training.count, validation) == (True, 1, None)
        np.testing.assert_allclose(targets_of(training)[0, ..., 0], target, rtol=1e-6)


def test_targets_in_order_need_a_source_without_splits():
    np.save("x.npy", X[..., None]), np.save("y.npy", MASKS)
    np.testing.assert_array_equal(targets_of(opened("x.npy", target="y.npy")), MASKS)
    assert opened("x.npy", target=[0, 1] * 5).labels.tolist() == [0, 1] * 5
    with pytest.raises(ConfigError, match="has splits"):
        opened("digits", target="y.npy")
    with pytest.raises(ConfigError, match=r"2 targets, but input\.source has 10"):
        opened("x.npy", target=[[1.5], [2.5]])


def test_the_input_as_its_own_target_keeps_the_splits():
    pictures("d/train/{}.png", X[:7]), pictures("d/test/{}.png", X[7:])
    np.savez("d.npz", x_train=X[:7], x_test=X[7:])
    for name in ("d", "d.npz"):
        source = opened(name, target="input", mean=0.5, std=0.25, noise=0.1, training=True)
        np.testing.assert_allclose(targets_of(source)[..., 0], (X[7:] / 255 - 0.5) * 4, atol=1e-6)
        assert source.white == 4


@pytest.mark.parametrize(
    ("table", "options", "kind", "names", "values"),
    [
        ("file,age\n0.png,1.5\n1.png,2.5", {}, "numbers", ["age"], [[1.5], [2.5]]),
        ("file;age\n0.png;1,5\n1.png;2,5", {}, "numbers", ["age"], [[1.5], [2.5]]),
        ("file,x,y\n0.png,1,7\n1.png,2,8", {"loss": "mse"}, "numbers", ["x", "y"], [[1, 7], [2, 8]]),
        ("file,x,y,z\n0.png,1,7,0\n1.png,2,8,0", {"label_column": ["y", "x"]}, "numbers", ["y", "x"], [[7, 1], [8, 2]]),
        ("file,cat,dog\n0.png,1,1\n1.png,0,0", {}, "multilabel", ["cat", "dog"], [[1, 1], [0, 0]]),
        ("file,tags\n0.png,dog cat\n1.png,dog", {"loss": "bce"}, "multilabel", ["cat", "dog"], [[1, 1], [0, 1]]),
        ("file,tags\n0.png,a b|c\n1.png,c", {"loss": "bce"}, "multilabel", ["a b", "c"], [[1, 1], [0, 1]]),
    ],
)
def test_tables_of_pictures(table, options, kind, names, values):
    pictures("d/{}.png", X[:2]), Path("d/labels.csv").write_text(table)
    for source in (opened("d/labels.csv", **options), opened("d", target="d/labels.csv", **options)):
        assert (source.targets.kind, list(source.targets.names), targets_of(source).tolist()) == (kind, names, values)


def test_a_table_of_numbers_with_several_targets():
    Path("d.csv").write_text("id,a,b,c,u,v,split\n1,1,2,3,0.5,9,train\n2,4,5,6,1.5,8,test\n")
    source = opened("d.csv", label_column=["u", "v"], layout="w")
    assert (source.shapes, source.targets.names, targets_of(source).tolist()) == ([(3, 1)], ["u", "v"], [[1.5, 8]])
