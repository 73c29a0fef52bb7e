"""`export` and `schema`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from runner import limits
from runner.atomic import write_atomic
from runner.cli.options import folder_argument
from runner.cli.text import labelled, show, shown_path
from runner.config.input import spatial_axes
from runner.errors import ConfigError, dims
from runner.extras import import_extra
from runner.layers.registry import imports_allowed


def export(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Write a run's stack and its weights as an ONNX model."""
    parser.add_argument("run", type=folder_argument, help="a run's folder, or latest")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="where to write it (RUN/model.onnx)")
    parser.add_argument("--layout", choices=["nhwc", "nchw"], default="nhwc", help="of its input and output (nhwc)")
    parser.add_argument("--shape", type=int, nargs="+", metavar="N", help="of one input, as H W C (the run's)")
    options = parser.parse_args(arguments)
    import_extra("onnx", "onnx", "export")
    from runner.formats.onnx.export import require_built_in, to_onnx
    from runner.formats.onnx.metadata import Metadata
    from runner.record.stored_model import PREPROCESSING, StoredModel
    from runner.record.stored_stack import recorded_shape

    with imports_allowed(False):
        stored = StoredModel(folder := options.run)
        require_built_in(layer["type"] for layer in stored.record["layers"])
        facts, settings = stored.origin.facts, stored.origin.input
        if (
            shape := options.shape
            or (recorded_shape(stored.record) if stored.record["input"] else facts["input_shape"])
        ) is None:
            raise ConfigError("the run's inputs differ in size, and a model takes one; choose it with --shape H W C")
        axes = " ".join(spatial_axes(stored.experiment.input.layout).upper())
        if min(shape) < 1 or not 2 <= len(shape) <= limits.AXES + 1:
            raise ConfigError(f"--shape: {dims(shape)} is not valid; it should be {axes} C, each 1 or more")
        nodes = stored.nodes(tuple(shape))
    preprocessing, objective = {key: settings[key] for key in PREPROCESSING}, facts.get("objective")
    loss = objective["reading"] if objective else None
    metadata = Metadata.parse({"classes": facts["classes"], "preprocessing": preprocessing, "loss": loss})
    model = to_onnx(nodes, stored.weights(nodes), layout=options.layout, metadata=metadata)
    write_atomic(path := options.output or folder / "model.onnx", model.SerializeToString())
    for port in (*model.graph.input, *model.graph.output):
        sizes = (axis.dim_param or axis.dim_value for axis in port.type.tensor_type.shape.dim)
        show(labelled(port.name, f"float32 [{', '.join(map(str, sizes))}]"))
    show(labelled("model", shown_path(path)))
    return 0


def schema(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Print the JSON Schema with which editors complete and check experiment and stack files."""
    parser.parse_args(arguments)
    from runner.schema import experiment_schema

    print(json.dumps(experiment_schema(), indent=2))
    return 0
