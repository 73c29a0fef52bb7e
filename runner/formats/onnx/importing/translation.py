"""Each ONNX operation as layers."""

from collections import Counter
from collections.abc import Callable, Sequence

from runner.errors import ConfigError
from runner.formats.onnx.importing.bounds import OversizedError
from runner.formats.onnx.importing.folding import RESHAPES
from runner.formats.onnx.importing.loading import blaming
from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.formats.onnx.importing.recognition import RECOGNISED
from runner.formats.onnx.importing.sketch import Sketch
from runner.formats.onnx.importing.translators import (
    elementwise,
    linear,
    merges,
    rearranging,
    resampling,
    scales,
    statistics,
    windows,
)
from runner.formats.onnx.importing.views import Draft, View


def _dropout(sketch: Sketch, operation: Operation) -> View:
    return sketch.on_values(sketch.input(operation), "dropout", rate=operation.setting("ratio", 1))


def _recognised(sketch: Sketch, operation: Operation) -> View:
    view, (kind, settings, axis, weights) = sketch.input(operation), operation.attributes["proposal"]
    if kind == "activation":
        return view if settings["fn"] == "identity" else sketch.on_values(view, kind, **settings)
    if kind in ("global_pool", "channel_pool"):
        cells = [other for other in range(1, len(view.shape)) if other != axis]
        return statistics.pooled(sketch, view, cells if kind == "global_pool" else [axis], settings["kind"])
    if kind in ("layernorm", "softmax", "log_softmax"):
        return sketch.on_channels(view, axis, kind, **settings, weights=weights)
    return sketch.view(sketch.add(kind, sketch.arrange(view, axis), **settings, weights=weights), axis)


# Each gives a view of the result's values in their order. Its shape may be any.
_TRANSLATORS: dict[str, Callable[[Sketch, Operation], View]] = {
    operator: translator
    for operators, translator in (
        (["Conv"], windows.conv),
        (["ConvTranspose"], windows.conv_transpose),
        (["MaxPool", "AveragePool"], windows.pool),
        (["GlobalMaxPool", "GlobalAveragePool"], windows.global_pool),
        (["LpPool", "GlobalLpPool"], windows.lp_pool),
        (["Pad"], windows.pad),
        (["Resize", "Upsample"], resampling.resize),
        (["Gemm", "MatMul"], linear.linear),
        (elementwise.ACTIVATIONS, elementwise.activation),
        (["Pow", "Sqrt", "Reciprocal"], elementwise.power),
        (["Add", "Sum", "Mean", "Sub", "Mul", "Div", "Neg"], elementwise.arithmetic),
        (["Max", "Min"], elementwise.extreme),
        (["PRelu"], scales.prelu),
        (["Concat"], merges.concat),
        (["Expand", "Tile"], merges.expand),
        ([*RESHAPES, "Cast", "CastLike"], rearranging.reshape),
        (["Transpose"], rearranging.transpose),
        (["DepthToSpace", "SpaceToDepth"], rearranging.depth_to_space),
        (["Slice", "Split", "Gather", "GatherND"], rearranging.select),
        (["ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"], statistics.reduce),
        (["Softmax", "LogSoftmax"], statistics.softmax),
        (["BatchNormalization"], statistics.batchnorm),
        (["LayerNormalization", "InstanceNormalization", "GroupNormalization"], statistics.norm),
        (["LRN"], statistics.lrn),
        (["Dropout"], _dropout),
        ([RECOGNISED], _recognised),
    )
    for operator in operators
}


def translate(sketch: Sketch, operations: Sequence[Operation]) -> View:
    """The model's output, as that of the stack's last layer. Raises ConfigError with every node that has no layer."""
    readers = Counter(source for operation in operations for source in operation.sources)
    sketch.read_once = {operation for operation in operations if readers[operation] == 1}
    problems: dict[str, dict[str, None]] = {}
    for operation in operations[1:]:
        sketch.operation = operation
        try:
            _translate(sketch, operation)
        except OversizedError:
            raise
        except ConfigError as error:
            problems.setdefault(str(error), {})[operation.where] = None
            if operation.shape and operation.shape[0] == sketch.batch and len(operation.shape) > 1:
                # A stand-in, so that the nodes after it are judged on their own.
                stand_in = Draft((*operation.shape[2:], operation.shape[1]), operation)
                sketch.views[operation] = sketch.view(stand_in)
    if problems:
        count = sum(map(len, problems.values()))
        listed = "; ".join(f"{', '.join(nodes)}: {reason}" for reason, nodes in problems.items())
        raise ConfigError(f"{count} of its nodes cannot be written as layers: {listed}")
    return _output(sketch, sketch.views[operations[-1]])


def _translate(sketch: Sketch, operation: Operation) -> None:
    if operation.follows_size and operation.sources:  # Arithmetic on the shape of a result that has been refused.
        return
    if operation.type not in _TRANSLATORS:
        raise InexpressibleError("no layer does that")
    if all(source in sketch.views for source in operation.sources):
        if operation.shape is None:
            raise InexpressibleError("the shape of its result is not fixed")
        with blaming("it is not valid"):
            sketch.views[operation] = _TRANSLATORS[operation.type](sketch, operation).reshaped(*operation.shape)


def _output(sketch: Sketch, view: View) -> View:
    if len(view.shape) < 2 or view.shape[0] != sketch.batch:  # Squeezed.
        view = view.reshaped(sketch.batch, *(view.shape if sketch.batch == 1 and view.shape else [-1]))
    try:
        last = sketch.arrange(view, axis := sketch.channel_axis(view))
    except ConfigError as error:
        raise ConfigError(f"{sketch.operation.where} cannot be written as layers: {error}") from None
    return sketch.view(last if last.sources else sketch.add("activation", last, fn="identity"), axis)
