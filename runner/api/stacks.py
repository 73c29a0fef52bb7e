"""`runner.build`: a stack without a record."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.config.compute import Compute
from runner.config.experiment import Seed
from runner.config.spec import Count, Spec
from runner.errors import ConfigError
from runner.formats.weights import fitting_weights, locate_weights, read_weights
from runner.graph.expansion import Expansion, expand
from runner.graph.nodes import infer_shapes, initial_weights
from runner.job.differences import refuse_differences, stack_differences
from runner.job.remarks import load_lines
from runner.record.finding import named_weights
from runner.record.stored_model import StoredModel

if TYPE_CHECKING:
    from runner.runtime.stack import Stack


_LOG = logging.getLogger("runner")


class _BuildArguments(Spec):
    input_shape: tuple[Count, ...]
    seed: Seed


def build(
    layers: Sequence[Mapping[str, Any]],
    input_shape: Sequence[int],
    *,
    blocks: Mapping[str, Any] | None = None,
    seed: int = 0,
    weights: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    weights_strict: bool = True,
    **compute: Any,
) -> "Stack":
    """A stack for inputs of `input_shape`, [batch, 1 to 3 spatial axes, channels]. It takes any batch size.

    `weights` is as in a config, or a dict of arrays. `compute` takes device, dtype, precision, lowering,
    deterministic and cache.
    """
    if not 3 <= len(input_shape) <= 5:
        raise ConfigError(
            f"input_shape should be [batch, height, width, channels], not {list(input_shape)}; "
            "a signal has no height, and a volume has a depth before it"
        )
    arguments, settings = _BuildArguments.parse({"input_shape": input_shape, "seed": seed}), Compute.parse(compute)
    expansion = expand(layers, blocks=blocks)
    if expansion.unsized:
        raise ConfigError(f"{expansion.unsized[0]}: a stack alone has no data to count classes from; give a number")
    nodes = infer_shapes(expansion.links, arguments.input_shape[1:])
    given = None
    if weights is not None:
        found = weights if isinstance(weights, Mapping) else _read_for(expansion, os.fspath(weights), weights_strict)
        tensors = {key: np.asarray(value) for key, value in found.items()}
        given, report = fitting_weights(tensors, nodes, strict=weights_strict)
        if lines := list(load_lines(report, nodes)):
            _LOG.warning("weights: %s", "; ".join(lines))
    from runner.runtime.stack import Stack

    return Stack(nodes, initial_weights(nodes, arguments.seed, given), settings)


def _read_for(expansion: Expansion, weights: str, strict: bool) -> dict[str, np.ndarray]:
    """A stack has no preprocessing, so a run's cannot come along."""
    if model := StoredModel.behind(weights := named_weights(weights)):
        if strict:
            refuse_differences(model, stack_differences(model, expansion))
        if (settings := model.experiment.input).mean or settings.std:
            mean, std = list(settings.mean or [0]), list(settings.std or [1])
            _LOG.warning("weights: the run subtracts %s from its input and divides by %s; a stack does not", mean, std)
    return read_weights(locate_weights(weights))
