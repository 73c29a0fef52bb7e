"""`export` and `schema`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from runner.atomic import write_atomic
from runner.cli.text import labelled, show, shown_path
from runner.errors import ConfigError, dims
from runner.extras import import_extra
from runner.layers.registry import imports_allowed
from runner.record.record import read_record
from runner.record.sweep_folder import is_sweep


def export(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Write a run's stack and its weights as an ONNX model."""
    parser.add_argument("run", type=Path, help="a run's folder")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="where to write it (RUN/model.onnx)")
    parser.add_argument("--layout", choices=["nhwc", "nchw"], default="nhwc", help="of its input and output (nhwc)")
    parser.add_argument("--shape", type=int, nargs=3, metavar=("H", "W", "C"), help="of one input (the run's)")
    options = parser.parse_args(arguments)
    import_extra("onnx", "onnx", "export")
    from runner.formats.onnx.export import require_built_in, to_onnx
    from runner.record.stored_stack import StoredStack, recorded_shape

    if is_sweep(folder := options.run):
        raise ConfigError(f"{folder} is a sweep; name one of the job folders in it")
    record = read_record(folder)
    require_built_in(layer["type"] for layer in record["layers"])
    if record["input"] is None:
        raise ConfigError(f"{folder} has no model to export: the run is {record['status']}")
    if (shape := options.shape or recorded_shape(record)) is None:
        raise ConfigError("the run's inputs differ in size, and a model takes one; choose it with --shape H W C")
    if min(shape) < 1:
        raise ConfigError(f"--shape: {dims(shape)} is not valid; each size should be 1 or more")
    with imports_allowed(False):
        stored = StoredStack(folder, record)
        nodes = stored.nodes(tuple(shape))
    model = to_onnx(nodes, stored.weights(nodes), layout=options.layout)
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
