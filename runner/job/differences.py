"""How a stack differs from the one that a run trained."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from runner.errors import ConfigError
from runner.graph.expansion import Expansion, expand
from runner.graph.nodes import Node, infer_shapes
from runner.layers.registry import is_import_path
from runner.machine import user_path
from runner.phrases import some
from runner.record.provenance import hash_file
from runner.record.stored_model import StoredModel
from runner.record.wording import shown

Differences = dict[str, str]  # By the setting that differs: how, in words.
Sets = Sequence[Mapping[str, Any]]


def stack_differences(model: StoredModel, stack: Expansion, trained_sets: Sets = ()) -> Differences:
    """Of `stack` from the model's, with `trained_sets` applied to that. Raises ShapeError if its input does not fit."""
    # The folder must not run code that this stack does not name itself.
    unnamed = set(_import_paths(model.experiment.layers)) - set(_import_paths(stack.resolved))
    refuse_differences(model, {kind: f"the run has a layer of type {kind}" for kind in sorted(unnamed)})
    shape = tuple(model.origin.facts["input_shape"] or ())
    trained = infer_shapes(expand(model.experiment.layers, trained_sets).links, shape)
    ours = {node.name: _settings(node) for node in infer_shapes(stack.links, shape)}
    theirs = {node.name: _settings(node) for node in trained}
    found = {name: f"the run has a layer {name}" for name in theirs if name not in ours}
    found |= {name: f"the run has no layer {name}" for name in ours if name not in theirs}
    for name in filter(theirs.__contains__, ours):
        for key in ours[name] | theirs[name]:
            if (now := ours[name].get(key)) != (then := theirs[name].get(key)):
                found[f"{name}.{key}"] = difference(f"{name}.{key}", now, then)
    return found


def difference(key: str, now: Any, then: Any) -> str:
    return f"{key} is {shown(now)[:40] or 'not set'} here and {shown(then)[:40] or 'not set'} in the run"


def refuse_differences(model: StoredModel, differences: Differences) -> None:
    if differences:
        raise ConfigError(
            f"weights: this is not the model that {model.folder} trained: {some(list(differences.values()))}. "
            "To use it as it was trained, run python -m runner predict RUN SOURCE; "
            "to change it on purpose, override those keys or add weights_strict=false"
        )


def _settings(node: Node) -> dict[str, Any]:
    """A file counts by its content, wherever it lies."""
    files = set(node.layer.files())

    def by_content(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(by_content, value))
        is_file = isinstance(value, str) and user_path(value) in files
        return f"a file with SHA-256 {hash_file(user_path(value))[:12]}" if is_file else value

    fields = node.layer.model_dump(mode="json", exclude={"name", "enabled"})
    settings = {key: by_content(value) for key, value in fields.items()} if files else fields
    return {"type": node.type, **settings, "input": ", ".join(node.sources)}


def _import_paths(declared: Any) -> Iterator[str]:
    if isinstance(declared, Mapping):
        if is_import_path(declared.get("type")):
            yield declared["type"]
        declared = list(declared.values())
    for item in declared if isinstance(declared, list | tuple) else ():
        yield from _import_paths(item)
