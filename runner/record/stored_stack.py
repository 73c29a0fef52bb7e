"""Getting a run's layers and weights back from its folder, without its input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.experiment import Experiment
from runner.config.yaml_file import read_yaml
from runner.errors import ConfigError
from runner.formats.weights import WEIGHTS, fitting_weights, locate_weights, read_weights
from runner.graph.expansion import expand
from runner.graph.nodes import Node, infer_shapes, initial_weights
from runner.layers.base import Shape
from runner.record.paths import map_paths, named_paths
from runner.record.provenance import hash_file, require_unchanged, stored_source
from runner.record.record import CONFIG, Record


def stored_config(folder: Path, record: Record) -> tuple[dict[str, Any], dict[str, str]]:
    """The config, reading the folder's own copies of small files; and what each recorded path has become in it."""
    config = read_yaml(folder / CONFIG, any_size=True)
    try:
        moved = {source: stored_source(source, record["files"], folder) for source in named_paths(config)}
    except (KeyError, TypeError, AttributeError):
        raise ConfigError(f"{folder / CONFIG} is not the config that a run stored") from None
    return map_paths(config, moved.__getitem__), moved


class StoredStack:
    """Refuses kernel and weights files that have changed since the run."""

    def __init__(self, folder: Path, record: Record) -> None:
        self._folder, self._files = folder, record["files"]
        config, self._moved = stored_config(folder, record)
        self.experiment = Experiment.parse(config)

    def nodes(self, shape: Shape) -> tuple[Node, ...]:
        links = expand(self.experiment.layers).links
        for path in {path for link in links for path in link.layer.files()}:
            self._require_unchanged(str(path), path)
        return infer_shapes(links, shape)

    def weights(self, nodes: Sequence[Node]) -> dict[str, np.ndarray]:
        """Those that made the output: the trained ones, else the loaded ones, else the seeded ones."""
        experiment, given = self.experiment, None
        if experiment.train.epochs:
            if not (self._folder / WEIGHTS).is_file():
                raise ConfigError(f"the run has no {WEIGHTS}, which training writes when it ends")
            given = fitting_weights(read_weights(self._folder / WEIGHTS), nodes, strict=True)
        elif experiment.weights:
            self._require_unchanged(experiment.weights, path := locate_weights(experiment.weights))
            given = fitting_weights(read_weights(path), nodes, strict=experiment.weights_strict)
        return initial_weights(nodes, experiment.seed, given)

    def _require_unchanged(self, source: str, path: Path) -> None:
        recorded = [entry for entry in self._files if self._moved.get(entry["source"], entry["source"]) == source]
        current = [entry | {"source": source, "path": str(path), "sha256": hash_file(path)} for entry in recorded]
        require_unchanged(recorded, current, self._moved)


def recorded_shape(record: Record) -> Shape | None:
    """Of one input example. None if the examples differ in size, or the run ended before it had read them."""
    shape = tuple(record["input"]["shape"][1:]) if record["input"] else ()
    return shape if shape and all(shape) else None
