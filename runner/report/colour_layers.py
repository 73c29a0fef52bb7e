"""Which layers give red, green and blue, so that their output is shown as a photo and not as three maps."""

import numpy as np

from runner.graph.wiring import INPUT
from runner.layers.conv import Conv
from runner.layers.conv_transpose import ConvTranspose
from runner.record.brightness import kept_levels
from runner.report.colours import Levels, levels_of
from runner.report.example import Example


def is_colour(shape: tuple[int, ...]) -> bool:
    return shape[2:] == (3,)


def colour_levels(example: Example) -> dict[str, Levels | None]:
    """By layer, and INPUT: its black and white if it keeps the input's brightness, or else None.

    Colours last through every layer but a learned convolution, and come back in an output that learnt from photos.
    """
    found: dict[str, Levels | None] = {}
    if example.input is None or example.job is None:
        return found
    if is_colour(example.input.shape):
        found[INPUT] = given = example.job.input.value_range or levels_of([example.input])
        levels = np.stack([np.broadcast_to(end, 3) for end in given])
        for count, node in enumerate(example.nodes, start=1):
            is_learned = isinstance(node.layer, Conv | ConvTranspose) and bool(node.weights)
            if is_colour(node.output_shape) and not is_learned and all(source in found for source in node.sources):
                kept = kept_levels(example.nodes[:count], example.weights, levels)
                found[node.name] = None if kept is None else tuple(kept)
    if (task := example.job.task) and task.kind == "image" and is_colour(example.nodes[-1].output_shape):
        found[example.nodes[-1].name] = task.levels
    return found
