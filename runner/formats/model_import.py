"""Writing an ONNX file or a PyTorch module as a stack, its weights and an experiment."""

import operator
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.composition import SHIPPED
from runner.errors import ConfigError, brief
from runner.extras import import_extra
from runner.machine import user_path


@dataclass(frozen=True)
class Imported:
    """Shapes are those of one example, channels last."""

    name: str
    stack: Path
    weights: Path | None
    experiment: Path
    layers: list[dict[str, Any]]
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    difference: float | None  # From ONNX Runtime, as a share of a layer's largest value. None if not compared.
    notes: list[str]


def import_model(
    model: Any,
    name: str,
    input_shape: Sequence[int] | None = None,
    *,
    output: str | None = None,
    force: bool = False,
) -> Imported:
    """Write a PyTorch module, or the ONNX file at a path, to ./configs as the stack and the experiment `name`.

    `input_shape` is that of one example, channels last. `output` names the result to keep; the first by default.
    Raises ConfigError, and writes nothing, if the model cannot be expressed or `name` is taken and `force` is not set.
    """
    try:
        shape = None if input_shape is None else tuple(map(operator.index, input_shape))
    except TypeError:
        raise ConfigError(f"input_shape: {brief(input_shape)} is not valid; it should be like (224, 224, 3)") from None
    imported = write_model(model, name, shape, output, force, ("input_shape", "force=True"))
    for note in imported.notes:
        print(f"note: {note}", file=sys.stderr)
    return imported


def write_model(
    model: Any, name: str, shape: Sequence[int] | None, output: str | None, force: bool, options: tuple[str, str]
) -> Imported:
    """`options` are what the caller's user writes for `shape` and `force`."""
    for library in ("onnx", "onnx_ir", "onnxruntime"):
        import_extra(library, "onnx", "import")
    from runner.formats import torch_module
    from runner.formats.imported_files import ImportedFiles
    from runner.formats.onnx.importing.conversion import from_onnx
    from runner.formats.onnx.importing.loading import read_model

    files, is_file = ImportedFiles(str(name)), isinstance(model, str | os.PathLike)
    if (taken := files.existing()) and not force:
        raise ConfigError(f"{taken[0]} exists; choose another name, or replace it with {options[1]}")
    if not is_file and not hasattr(model, "named_modules"):
        raise ConfigError(f"a {type(model).__name__} is neither a PyTorch module nor the path of an ONNX file")
    if not is_file and not shape:
        raise ConfigError("a PyTorch module needs input_shape, such as (224, 224, 3)")
    try:
        source = read_model(user_path(model)) if is_file else torch_module.module_as_onnx(model, shape or ())
        stack = from_onnx(source, shape, output, options[0], layout=None if is_file else "nchw")
        classes, result = stack.metadata.classes or torch_module.class_names(model), stack.nodes[-1].output_shape
        counts = (result[-1], max(result[-1], 2))  # One output may stand for two classes.
        files.write(stack, classes if classes and len(classes) in counts else None)
    except ConfigError as error:
        raise ConfigError(f"{model if is_file else type(model).__name__}: {error}") from None
    notes = stack.notes
    if any((SHIPPED.parent / path).exists() and not path.samefile(SHIPPED.parent / path) for path in files.configs):
        notes = [*notes, f"in this folder, {name} now hides the shipped {name}"]
    paths = files.stack, files.weights if stack.weights else None, files.experiment
    return Imported(files.name, *paths, stack.layers, stack.port.example, result, stack.difference, notes)
