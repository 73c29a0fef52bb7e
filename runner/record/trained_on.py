"""Which examples a run's weights have learnt from, so that no later `test_` figure includes them.

An example is known by a 64-bit hash of its stored content, so a copy under another name is the same example.
"""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runner.atomic import write_atomic
from runner.config.training import Train
from runner.data.arrays import read_archive
from runner.data.inputs import Input
from runner.errors import ConfigError
from runner.formats.weights import WEIGHTS
from runner.record.stored_model import StoredModel

OWN = "trained_on.npz"
INHERITED = "trained_on_before.npz"  # By the runs that its weights came from.


class Training(NamedTuple):
    """The fingerprints of one training run's examples."""

    used: np.ndarray  # To train or validate on.
    tested: np.ndarray

    @classmethod
    def on(cls, source: Input, train: Train) -> "Training":
        used = [split.fingerprints() for split in source.training_splits(train) if split]
        return cls(np.concatenate(used), source.fingerprints()[: 0 if source.is_trained_on else None])

    def has_seen(self, fingerprints: np.ndarray) -> np.ndarray:
        """A dataset may hold one example in both splits. Its test split still scores as it did in training."""
        seen = np.isin(fingerprints, self.used)
        if not np.isin(self.tested, fingerprints[seen]).any():
            return seen
        given, used, tested = (Counter(values.tolist()) for values in (fingerprints, *self))
        spared = given if given <= tested else (given - used) & tested
        for index, fingerprint in enumerate(fingerprints.tolist()):
            if spared[fingerprint]:
                spared[fingerprint] -= 1
                seen[index] = False
        return seen


def write_trainings(path: Path, trainings: Sequence[Training]) -> None:
    content = io.BytesIO()
    np.savez(content, *(fingerprints for training in trainings for fingerprints in training))
    write_atomic(path, content.getvalue())


def read_trainings(path: Path) -> list[Training]:
    arrays = list(read_archive(path).values()) if path.exists() else []
    return list(map(Training, arrays[::2], arrays[1::2]))


def has_fingerprints(run: Path) -> bool:
    return (run / OWN).exists() or (run / INHERITED).exists()


def trainings_behind(run: Path, source: str) -> list[Training]:
    """Of the weights of the run in that folder: its own, and all before it. `source` is the data at hand."""
    if has_fingerprints(run):
        return read_trainings(run / INHERITED) + read_trainings(run / OWN)
    try:
        model = StoredModel(run)
    except ConfigError:  # An earlier run of a chain, which is gone.
        return []
    origin = (model.record["model"] or {}).get("origin")
    earlier = origin["run"] if origin else model.record["settings"].get("weights")
    before = Path(earlier.removesuffix(WEIGHTS)) if earlier else run
    trainings = [] if before == run else trainings_behind(before, source)
    return [*trainings, _worked_out(model, source)] if model.is_trained else trainings


def _worked_out(model: StoredModel, source: str) -> Training:
    """For a run that kept no fingerprints. Without its dataset, every picture that it read counts as trained on."""
    if opened := model.training_input([source]):
        return Training.on(opened, model.experiment.train.model_copy(update={"validation": 0}))
    hashes = [int(entry["sha256"][:16], 16) for entry in model.files_of(model.experiment.input.source)]
    return Training(np.array(hashes, np.uint64), np.array([], np.uint64))
