"""Shared by the tests of inputs."""

from types import SimpleNamespace

import numpy as np
from PIL import Image

from runner.config.input import InputSpec
from runner.config.training import Train
from runner.data.inputs import open_input


def opened(source, *, seed=0, training=False, loss="auto", **options):
    return open_input(InputSpec.parse({"source": source, **options}), seed, training=training, loss=loss)


def training_split(source):
    return source.training_splits(Train(validation=0))[0]


def decided(source, validation=0.1, **options):
    """What a training run would say about its data."""
    summary = opened(source, training=True, **options).describe(Train(validation=validation))
    return SimpleNamespace(
        classes=summary["classes"],
        sizes={role: split["examples"] for role, split in summary["splits"].items()},
        origins={role: split["origin"] for role, split in summary["splits"].items()},
        identical=summary["identical"],
        notes="\n".join(summary["notes"]),
    )


def all_values(source, size=1000, dtype="float32"):
    return np.concatenate([batch.values for batch in source.batches(size, dtype)])


def targets_of(source, size=1000):
    return np.concatenate([batch.targets for batch in source.batches(size, "float32")])


def read(source, **options):
    return all_values(opened(source, **options))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path, **options)
    return path
