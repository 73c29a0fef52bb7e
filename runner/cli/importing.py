"""`import`."""

import argparse
from collections.abc import Sequence

from runner.cli.text import labelled, program, show, shown_path
from runner.errors import dims
from runner.formats.model_import import write_model


def import_model(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Write an ONNX model to ./configs as a stack, its weights and an experiment."""
    parser.add_argument("model", help="an ONNX file")
    parser.add_argument("--name", required=True, help="of the stack and the experiment")
    parser.add_argument("--shape", type=int, nargs="+", metavar="N", help="of one input, as H W C (the model's)")
    parser.add_argument(
        "--output", metavar="NAME", help="the output, or any node's result, to end at (the first output)"
    )
    parser.add_argument("--force", action="store_true", help="replace files of that name")
    options = parser.parse_args(arguments)
    done = write_model(
        options.model, options.name, options.shape, options.output, options.force, ("--shape", "--force")
    )
    show(labelled("layers", f"{len(done.layers)}, from {dims(done.input_shape)} to {dims(done.output_shape)}"))
    if done.difference is not None:
        show(labelled("check", f"each layer is within {done.difference:.0e} of ONNX Runtime, for its largest value"))
    show(
        *(
            labelled(label, shown_path(path))
            for label, path in (("stack", done.stack), ("weights", done.weights))
            if path
        )
    )
    show(*(labelled("note", note) for note in done.notes), labelled("run", f"{program()} +experiment={done.name}"))
    return 0
