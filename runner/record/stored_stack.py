"""Getting a run's layers and weights back from its folder, without its input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.experiment import Experiment
from runner.config.yaml_file import read_yaml
from runner.errors import ConfigError
from runner.formats.weights import WEIGHTS, fitting_weights, locate_weights, read_weights
from runner.graph.expansion import Link, expand
from runner.graph.nodes import Node, infer_shapes, initial_weights
from runner.layers.base import Shape
from runner.record.fields import FileEntry
from runner.record.paths import map_paths, named_paths
from runner.record.provenance import hash_file, require_unchanged, stored_source
from runner.record.record import CONFIG, Record


def stored_config(folder: Path, record: Record) -> tuple[dict[str, Any], dict[str, str]]:
    """The config, reading the folder's own copies of small files; and what each recorded path has become in it."""
    config = read_yaml(folder / CONFIG, any_size=True)
    try:
        moved = {source: stored_source(source, record["files"], folder) for source in named_paths(config)}
        if record["layers"] and not record["data"] and config["train"]["optimizer"] != "sgd":
            config["train"]["momentum"] = 0.0  # The first release ignored it.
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
        return infer_shapes(self._links(), shape)

    def weights(self, nodes: Sequence[Node]) -> dict[str, np.ndarray]:
        """Those that made the output: the trained ones, else the loaded ones, else the seeded ones."""
        experiment, given = self.experiment, None
        if experiment.train.epochs:
            if not (self._folder / WEIGHTS).is_file():
                raise ConfigError(f"the run has no {WEIGHTS}, which training writes when it ends")
            given = fitting_weights(read_weights(self._folder / WEIGHTS), nodes, strict=True)[0]
        elif experiment.weights:
            path = self._loaded_file(experiment.weights)
            given = fitting_weights(read_weights(path), nodes, strict=experiment.weights_strict)[0]
        return initial_weights(nodes, experiment.seed, given)

    def require_own_files(self) -> None:
        self._links()
        if self.experiment.weights and not self.experiment.train.epochs:
            self._loaded_file(self.experiment.weights)

    def files_of(self, source: Any) -> list[FileEntry]:
        """The recorded files that a path in `experiment` stands for."""
        return [entry for entry in self._files if self._moved.get(entry["source"], entry["source"]) == source]

    def _links(self) -> tuple[Link, ...]:
        links = expand(self.experiment.layers).links
        read = {path.resolve() for link in links for path in link.layer.files() if path.is_file()}
        for source in {self._moved.get(entry["source"], entry["source"]) for entry in self._files}:
            if Path(source).resolve() in read:
                self._require_unchanged(source, Path(source))
        return links

    def _loaded_file(self, source: str) -> Path:
        self._require_unchanged(source, path := locate_weights(source))
        return path

    def _require_unchanged(self, source: str, path: Path) -> None:
        recorded = self.files_of(source)
        current = [entry | {"source": source, "path": str(path), "sha256": hash_file(path)} for entry in recorded]
        require_unchanged(recorded, current, self._moved)


def recorded_shape(record: Record) -> Shape | None:
    """Of one input example. None if the examples differ in size, or the run ended before it had read them."""
    shape = tuple(record["input"]["shape"][1:]) if record["input"] else ()
    return shape if shape and all(shape) else None
