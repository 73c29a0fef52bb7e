"""Labelled data: shipped, on disk and downloaded."""

import functools
import gzip
import hashlib
import http.server
import io
import struct
import tarfile
import threading

import numpy as np
import pytest
from input_helpers import all_values, noise, opened, save_image, training_split

from runner.data import named
from runner.errors import ConfigError

TRAIN, TEST = noise(6, 4, 5), noise(3, 4, 5, seed=1)


def write_idx_folder(folder, suffix=".gz"):
    folder.mkdir(exist_ok=True)
    for split, images in (("train", TRAIN), ("t10k", TEST)):
        for content, array in (("images", images), ("labels", np.arange(len(images), dtype=np.uint8) % 3)):
            data = struct.pack(f">xxBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()
            path = folder / f"{split}-{content}-idx{array.ndim}-ubyte{suffix}"
            path.write_bytes(gzip.compress(data) if suffix else data)


def assert_is_the_idx_data(source):
    np.testing.assert_allclose(all_values(source)[..., 0], TEST / 255, atol=1e-7)
    np.testing.assert_allclose(training_split(source).take([4, 1], "float32")[..., 0], TRAIN[[4, 1]] / 255, atol=1e-7)
    assert (source.labels.tolist(), training_split(source).labels.tolist()) == ([0, 1, 2], [0, 1, 2] * 2)


def test_digits_has_a_fixed_stratified_test_split():
    source = opened("digits")
    test, train = all_values(source), training_split(source)
    assert (source.count + train.count, source.shapes, test.min(), test.max()) == (1797, [(8, 8, 1)], 0, 1)
    assert set(np.bincount(source.labels)) <= {35, 36, 37}
    np.testing.assert_array_equal(all_values(opened("digits", seed=5, training=True)), test)
    x = train.take(np.arange(train.count), "float32")
    distances = ((test[:, None] - x) ** 2).sum((2, 3, 4))
    assert distances.min() > 0
    assert (train.labels[distances.argmin(1)] == source.labels).mean() > 0.97


def test_shift_is_for_evaluation_only():
    plain, shifted = opened("digits", limit=9), opened("digits", limit=9, shift=[0, 2])
    assert (shifted.count, training_split(shifted).count) == (9, 9)
    np.testing.assert_array_equal(all_values(shifted)[:, :, 2:], all_values(plain)[:, :, :-2])
    np.testing.assert_array_equal(
        training_split(shifted).take([3], "float32"), training_split(plain).take([3], "float32")
    )


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_folder(tmp_path, suffix):
    write_idx_folder(tmp_path, suffix)
    assert_is_the_idx_data(opened(tmp_path))
    assert opened(tmp_path).files == sorted(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_damaged_idx_folder(tmp_path, suffix):
    write_idx_folder(tmp_path, suffix)
    images, labels = sorted(tmp_path.glob("t10k-*"))
    labels.write_bytes((tmp_path / labels.name.replace("t10k", "train")).read_bytes())
    with pytest.raises(ConfigError, match=r"t10k-labels.*3 examples but 6 labels"):
        opened(tmp_path)
    images.write_bytes(images.read_bytes()[:-10])
    with pytest.raises(ConfigError, match="t10k-images"):
        opened(tmp_path)
    labels.unlink()
    with pytest.raises(ConfigError, match="no file of labels"):
        opened(tmp_path)


def write_class_folders(folder, count):
    for name, brightness in (("dog", 255), ("cat", 0)):
        for i in range(count):
            save_image(folder / name / f"{i}.png", np.full((4, 4), brightness))


def test_class_folders(tmp_path):
    write_class_folders(tmp_path, 10)
    whole, held = opened(tmp_path), opened(tmp_path, training=True)
    assert (whole.count, whole.classes) == (20, ["cat", "dog"])
    assert held.names == ["cat_1", "cat_6", "dog_1", "dog_6"]
    assert all_values(held)[:, 0, 0, 0].tolist() == held.labels.tolist() == [0, 0, 1, 1]
    train = training_split(held)
    assert train.take(np.arange(16), "float32")[:, 0, 0, 0].tolist() == train.labels.tolist() == [0] * 8 + [1] * 8
    assert opened(tmp_path, limit=4).labels.tolist() == [0, 0, 1, 1]


def test_class_folders_with_their_own_split(tmp_path):
    write_class_folders(tmp_path / "train", 3)
    save_image(tmp_path / "val" / "dog" / "a.png", noise(4, 4))
    source = opened(tmp_path)
    assert (source.labels.tolist(), training_split(source).count, len(source.files)) == ([1], 6, 7)
    save_image(tmp_path / "train" / "dog" / "large.png", noise(9, 9))
    with pytest.raises(ConfigError, match=r"one size.*input\.resize"):
        training_split(opened(tmp_path))


def test_given_classes_reorder_or_rename(tmp_path):
    write_class_folders(tmp_path, 1)
    (names := tmp_path / "names.txt").write_text("Katze\nHund\n")
    assert opened(tmp_path, classes=["dog", "cat"]).labels.tolist() == [1, 0]
    assert opened(tmp_path, classes=str(names)).classes == ["Katze", "Hund"]
    for near_miss in (["dog", "cta"], ["Dog", "Cat"]):
        with pytest.raises(ConfigError, match=r"input\.classes"):
            opened(tmp_path, classes=near_miss)


def test_labels_that_look_the_same_are_one_class(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.zeros((2, 4, 4)), y=["caf\xe9 noir", "cafe\u0301\xa0noir "])
    assert opened(tmp_path / "d.npz").classes == ["caf\xe9 noir"]


@pytest.mark.parametrize(
    "encode", [lambda y: y, lambda y: y[:, None] * 1.0, lambda y: np.eye(3)[y], lambda y: y.astype(str)]
)
def test_npz_with_both_splits(tmp_path, encode):
    y = np.arange(6) % 3
    np.savez(tmp_path / "d.npz", X_train=TRAIN, y_train=encode(y), X_test=TEST, y_test=encode(y[:3]))
    assert_is_the_idx_data(opened(tmp_path / "d.npz"))


def test_imagenet_names_are_shipped():
    source = opened("sample", classes="imagenet")
    assert (len(set(source.classes)), source.classes[281], source.files) == (1000, "tabby", [])


def test_numbers_as_labels_keep_their_values(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.full((6, 2, 2), 7.0), y=[1, 2, 3] * 2)
    assert opened(tmp_path / "d.npz").labels.tolist() == [1, 2, 3] * 2
    source = opened(tmp_path / "d.npz", training=True)
    assert (source.count, training_split(source).count, all_values(source).max()) == (3, 3, 7)


@pytest.mark.parametrize(
    ("y", "message"),
    [([0, -1], "label -1 of example 2"), ([0.5, 1], "label 0.5"), ([0, np.nan], "label nan"), ([0], "but 1 labels")],
)
def test_bad_labels(tmp_path, y, message):
    np.savez(tmp_path / "d.npz", x=np.zeros((2, 4, 4)), y=y)
    with pytest.raises(ConfigError, match=rf"d\.npz: .*{message}"):
        opened(tmp_path / "d.npz")


def test_labelled_csv(tmp_path):
    (path := tmp_path / "d.csv").write_text("label,a,b,c,d\ndog,1,2,3,4\ncat,5,6,7,8\n")
    source = opened(path)
    assert (source.labels.tolist(), source.classes) == ([1, 0], ["cat", "dog"])
    assert all_values(source)[..., 0].tolist() == [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]
    assert all_values(opened(path, shape=[2, 1, 2], layout="chw"))[0].tolist() == [[[1, 3], [2, 4]]]
    path.write_text("label,a,b,c\n0,1,2,3\n")
    with pytest.raises(ConfigError, match=r"set input\.shape"):
        opened(path)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder on a local server, and a function that makes it the home of a named dataset."""
    (folder := tmp_path / "served").mkdir()
    monkeypatch.setenv("CONVRUNNER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)

    def publish(name):
        sums = {file: hashlib.sha256((folder / file).read_bytes()).hexdigest() for file in named.DOWNLOADS[name].sha256}
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(named.DOWNLOADS, name, named.DOWNLOADS[name]._replace(url=url, sha256=sums))

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, publish
        server.shutdown()


@pytest.mark.parametrize(("name", "last_class"), [("mnist", "9"), ("fashion_mnist", "Ankle boot")])
def test_download_happens_once_and_a_damaged_copy_is_replaced(served, tmp_path, name, last_class):
    folder, publish = served
    write_idx_folder(folder)
    publish(name)
    assert_is_the_idx_data(opened(name))
    next((tmp_path / "cache").rglob("*.gz")).write_bytes(b"damaged")
    assert_is_the_idx_data(opened(name))
    for file in folder.iterdir():
        file.unlink()
    assert opened(name).classes[-1] == last_class


def test_wrong_or_missing_download_is_refused_and_not_kept(served, tmp_path):
    folder, publish = served
    write_idx_folder(folder)
    publish("mnist")
    (folder / "train-images-idx3-ubyte.gz").write_bytes(b"something else")
    with pytest.raises(ConfigError, match="did not match its checksum"):
        opened("mnist")
    (folder / "train-images-idx3-ubyte.gz").unlink()
    with pytest.raises(ConfigError, match=r"cannot download .*404.*put it in"):
        opened("mnist")
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_cifar10(served):
    folder, publish = served
    images = noise(3, 32, 32, 3)
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name, i in (("data_batch_2", 1), ("test_batch", 2), ("data_batch_1", 0)):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = 3073
            archive.addfile(member, io.BytesIO(bytes([5 + i % 2]) + images[i].transpose(2, 0, 1).tobytes()))
    publish("cifar10")
    source = opened("cifar10")
    assert (source.labels.tolist(), training_split(source).labels.tolist()) == ([5], [5, 6])
    np.testing.assert_allclose(all_values(source), images[2:] / 255, atol=1e-7)
    np.testing.assert_allclose(training_split(source).take([0, 1], "float32"), images[:2] / 255, atol=1e-7)
