"""The datasets that are known by name: shipped in the package, or downloaded once."""

import tarfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runner.config.input import InputSpec
from runner.data import ASSETS
from runner.data.dataset import Dataset, Part, Unread
from runner.data.examples import ArrayExamples
from runner.data.guards import reading
from runner.data.idx import find_idx_files, idx_dataset
from runner.data.notes import Notes
from runner.data.targets import Hints, Targets
from runner.errors import ConfigError
from runner.machine import cache_folder

_DIGITS = tuple("0123456789")


def digits() -> Dataset:
    """Each of the 8x8 cells counts the inked pixels of a 4x4 block, so 16 is full."""
    rows = np.loadtxt(ASSETS / "digits.csv.gz", np.uint8, delimiter=",")
    images = rows[:, :-1].reshape(-1, 8, 8, 1)
    whole = Part.whole(ArrayExamples(lambda: images, white=16), _ten_classes(rows[:, -1]))
    return Dataset(whole).named(_DIGITS).with_held_out()


def _ten_classes(labels: np.ndarray) -> Targets:
    return Targets.of_rows("classes", labels.astype(np.int32), classes=10)


def _read_idx_files(paths: Sequence[Path]) -> Dataset:
    return idx_dataset(find_idx_files(paths), InputSpec(source=paths[0].parent), Hints(), Notes())


def _read_cifar(paths: Sequence[Path]) -> Dataset:
    """The binary release, which needs no unpickling: each record is a label and three 32x32 planes."""

    def read(prefix: str) -> Part:
        with reading(paths[0], "a CIFAR-10 archive"), tarfile.open(paths[0], "r|gz") as archive:
            wanted = (member for member in archive if Path(member.name).name.startswith(prefix))
            batches = {member.name: file.read() for member in wanted if (file := archive.extractfile(member))}
        records = np.frombuffer(b"".join(batches[name] for name in sorted(batches)), np.uint8).reshape(-1, 3073)
        images = np.ascontiguousarray(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        return replace(Part.of_arrays(lambda: images, _ten_classes(records[:, 0])), origin=prefix)

    return Dataset(read("test_batch"), training=Unread(50_000, "data_batch", lambda: read("data_batch")))


class Download(NamedTuple):
    url: str
    sha256: Mapping[str, str]  # By file name.
    classes: Sequence[str]
    read: Callable[[Sequence[Path]], Dataset]


DOWNLOADS = {
    "mnist": Download(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
        _DIGITS,
        _read_idx_files,
    ),
    "fashion_mnist": Download(
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
        ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        _read_idx_files,
    ),
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
        ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
        _read_cifar,
    ),
}


def downloaded(name: str) -> Dataset:
    """Its checksums fix the data, so the files in the cache are no part of a run's record."""
    download = DOWNLOADS[name]
    folder = cache_folder("datasets") / name
    dataset = download.read([_fetch(download, file, folder) for file in download.sha256])
    return replace(dataset, files=()).named(download.classes)


def _fetch(download: Download, file: str, folder: Path) -> Path:
    import pooch

    url = download.url + file
    try:
        return Path(pooch.retrieve(url, f"sha256:{download.sha256[file]}", file, folder))
    except OSError as error:
        cause = f"{type(error).__name__}: {error}"
        raise ConfigError(f"cannot download {url} ({cause}); fetch it another way and put it in {folder}") from None
    except ValueError:
        raise ConfigError(f"{url} did not match its checksum, and was not kept; try again") from None
