"""Resize and Upsample, as the `upsample` layer that reads the same cells."""

from typing import Any

import numpy as np

from runner.formats.onnx.importing.operations import InexpressibleError, Operation
from runner.formats.onnx.importing.sketch import Sketch
from runner.formats.onnx.importing.views import Settings, View

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_ROUNDING = 1e-6  # Of a position, as a share of the axis.


def resize(sketch: Sketch, operation: Operation) -> View:
    view, attributes = sketch.input(operation), operation.attributes
    old, new = np.array(view.shape), np.array(operation.lengths)
    scales, given = new / old, operation.setting("scales", 1 if sketch.opset < 11 else 2)
    if given:
        scales[attributes.get("axes", slice(None))] = given
    if (scales == 1).all():
        return view
    axis, kind = sketch.channel_axis(view), attributes.get("mode", "nearest").removeprefix("bi")
    if kind not in ("nearest", "linear") or (attributes.get("antialias") and scales.min() < 1):
        raise InexpressibleError(f"upsample is nearest or linear without antialiasing, and this is {kind[:20]}")
    if scales[0] != 1 or scales[axis] != 1:
        raise InexpressibleError("it resizes the batch or the channels")
    source, (old, new, scales) = sketch.arrange(view, axis), (np.delete(each, [0, axis]) for each in (old, new, scales))
    mode = attributes.get("coordinate_transformation_mode", "asymmetric" if sketch.opset < 11 else "half_pixel")
    rounding = attributes.get("nearest_mode", "floor" if sketch.opset < 11 else "round_prefer_floor")
    if kind == "linear" and mode == "asymmetric" and source.cells > 1 and np.allclose(scales, new / old, 1e-6):
        # As before opset 11: the first cells are aligned, and so are those one past the end.
        longer = sketch.add("pad", source, padding=[[0, 1]], boundary="edge")
        resized = sketch.add("upsample", longer, size=new + 1, kind=kind, align_corners=True)
        return sketch.view(sketch.add("pad", resized, padding=[[0, -1]]), axis)
    # A whole factor holds for any size of input, so it is the better guess for a size taken from another tensor.
    is_relative = not sketch.port.takes_any_size or any(each and each.follows_size for each in operation.inputs)
    is_factor = given or (is_relative and source.cells > 1 and not (new % old).any())
    settings: Settings = {"scale": scales} if is_factor else {"size": new}
    corners = kind == "linear" and mode == "align_corners"
    draft = sketch.add("upsample", source, **settings, kind=kind, align_corners=corners)
    for index, (length, wanted, scale) in enumerate(zip(old.tolist(), new.tolist(), scales, strict=True)):
        sketch.allowance.spend(8 * wanted, operation.where)
        positions, own = _positions(mode, length, wanted, scale), draft.layer.positions(source.shape, index)
        # Runtimes differ on a position between two cells, unless the arithmetic is exact.
        slack = 0 if kind == "nearest" and wanted % length == 0 else _ROUNDING * max(length, 100)
        nearest = _ROUNDINGS[rounding] if kind == "nearest" else np.positive
        low, high = (np.clip(nearest(end), 0, length - 1) for end in (positions - slack, positions + slack))
        if len(own) != wanted or (own < low).any() or (own > high).any():
            way = f"{mode} and {rounding}" if kind == "nearest" else mode
            raise InexpressibleError(f"with {way} it reads other cells than upsample, which follows PyTorch")
    return sketch.view(draft, axis)


def _positions(mode: str, old: int, new: int, scale: float) -> np.ndarray:
    """Where ONNX puts each output cell in the input."""
    cells = np.arange(new)
    match mode:
        case "asymmetric":
            return cells / scale
        case "align_corners":
            return cells * (old - 1) / max(new - 1, 1)
        case "tf_half_pixel_for_nn":
            return (cells + 0.5) / scale
        case "pytorch_half_pixel" if new == 1:
            return np.zeros(1)
        case "half_pixel" | "pytorch_half_pixel":
            return (cells + 0.5) / scale - 0.5
    raise InexpressibleError(f"upsample has no way of placing cells like {mode[:40]}")
