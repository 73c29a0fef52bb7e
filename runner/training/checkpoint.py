"""Everything that a training run needs to go on after its last finished epoch, in one atomically written file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import safetensors

from runner.errors import ConfigError
from runner.formats.weights import write_tensors
from runner.lowering.step import Tensors
from runner.record.record import CHECKPOINT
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
        """The folder's checkpoint, or `start` if it has none."""
        if not (path := folder / CHECKPOINT).exists():
            return cls(start)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                leaves = [file.get_tensor(key) for key in _by_path(start)]
                names = [key for key in file.keys() if key.startswith("best/")]  # noqa: SIM118 (not a dict)
                best = {key.removeprefix("best/"): file.get_tensor(key) for key in names}
                history = json.loads(file.metadata()["history"])
        except safetensors.SafetensorError as error:
            raise ConfigError(f"{path} cannot be read ({error}); delete it to train from the start") from None
        return cls(jax.tree.unflatten(jax.tree.structure(start), leaves), history, best)


def _by_path(carry: Carry) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(carry)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
