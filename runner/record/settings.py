"""A resolved config as flat keys, which is how runs are compared and tabulated."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from runner.graph.tuning import Tuning

_LONGEST_VALUE = 200
# These say where and how a job was launched, not what it computed.
_LEFT_OUT = ("layers", "set", "sweep", "out", "ray", "slurm", "track", "description")


def flat_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Keys are as in overrides; a layer's are NAME.FIELD."""
    sections = {key: value for key, value in config.items() if key not in _LEFT_OUT}
    return dict(_flatten(sections, "")) | dict(_layer_settings(config["layers"], ""))


def _flatten(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list) and len(text := json.dumps(value)) > _LONGEST_VALUE:
            yield f"{prefix}{key}", f"[{len(value)} items #{hashlib.sha256(text.encode()).hexdigest()[:8]}]"
        else:
            yield f"{prefix}{key}", value


def _layer_settings(layers: Sequence[Mapping[str, Any]], prefix: str) -> Iterator[tuple[str, Any]]:
    for layer in layers:
        inner = f"{prefix}{layer['name']}." if "name" in layer else prefix
        if layer["type"] not in ("block", "residual"):
            yield from _flatten({key: value for key, value in layer.items() if key != "name"}, inner)
        elif layer["enabled"]:
            tuning = {key: layer[key] for key in Tuning.model_fields if key in layer}
            inside = [*layer["layers"], *layer.get("shortcut", [])]
            if "name" in layer:
                yield from _flatten(tuning, inner)
            yield from _layer_settings(inside if "name" in layer else [tuning | one for one in inside], inner)
