"""Everything that a training run needs to go on after its last finished epoch, in one atomically written file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import safetensors

from runner.errors import ConfigError
from runner.formats.checksum import is_whole
from runner.formats.weights import write_tensors
from runner.lowering.step import Tensors
from runner.record.record import CHECKPOINT
from runner.record.recording import log
from runner.training.step import Carry


@dataclass
class Checkpoint:
    carry: Carry  # On the host.
    history: list[dict[str, Any]] = field(default_factory=list)  # The lines of metrics.jsonl.
    best: Tensors = field(default_factory=dict)  # With early stopping: the weights of the best epoch so far.

    def save(self, folder: Path) -> None:
        tensors = {f"best/{key}": value for key, value in self.best.items()} | _by_path(self.carry)
        write_tensors(folder / CHECKPOINT, tensors, {"history": json.dumps(self.history)})

    @classmethod
    def load(cls, folder: Path, start: Carry) -> "Checkpoint":
        """The folder's checkpoint, or `start` if it has none that is whole."""
        if not (path := folder / CHECKPOINT).exists():
            return cls(start)
        if not is_whole(path):
            log(folder, f"{CHECKPOINT} is damaged; training from the start")
            return cls(start)
        with safetensors.safe_open(path, "numpy") as file:
            tensors, metadata = {key: file.get_tensor(key) for key in file.keys()}, file.metadata() or {}  # noqa: SIM118
        wanted = _by_path(start)
        fits = all(key in tensors and tensors[key].shape == leaf.shape for key, leaf in wanted.items())
        if not fits or "history" not in metadata:
            raise ConfigError(f"{path} is not a checkpoint of this run; delete it to train from the start")
        best = {key.removeprefix("best/"): value for key, value in tensors.items() if key.startswith("best/")}
        carry = jax.tree.unflatten(jax.tree.structure(start), [tensors[key] for key in wanted])
        return cls(carry, json.loads(metadata["history"]), best)


def _by_path(carry: Carry) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(carry)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
