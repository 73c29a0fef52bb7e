"""NaN reaches every cell that reads it, and no other, whichever two layers meet."""

import contextlib
import random

import jax
import numpy as np
import pytest

import runner
from runner.graph.nodes import reference_outputs
from runner.layers.activation import FORMULAS
from runner.layers.registry import BUILT_IN

KINDS = ("max", "avg", "l2")
SHAPE = (1, 24, 24, 8)  # Above the 4,096 values from which XLA hands reductions to another library.
LAYERS = [
    {"type": "conv", "kernel": "box"},
    {"type": "conv", "filters": 8, "size": 2},
    {"type": "conv_transpose", "filters": 8, "size": 2},
    *({"type": "activation", "fn": fn, "min": -1, "max": 1} for fn in FORMULAS),
    *({"type": "pool", "kind": kind, "stride": 1} for kind in KINDS),
    *({"type": "pool", "kind": kind, "size": 23, "stride": 1, "padding": 1} for kind in KINDS),
    *({"type": "pool", "kind": kind, "output": 5} for kind in KINDS),
    *({"type": "global_pool", "kind": kind} for kind in KINDS),
    *({"type": "channel_pool", "kind": kind} for kind in KINDS),
    *({"type": "upsample", "scale": 1.25, "kind": kind} for kind in ("nearest", "linear")),
    {"type": "pad", "padding": 1, "boundary": "reflect"},
    *({"type": kind} for kind in ("softmax", "batchnorm", "layernorm", "scale", "dropout", "flatten", "pixel_shuffle")),
    *({"type": kind} for kind in ("log_softmax", "prelu", "lrn", "grn", "pixel_unshuffle")),
    {"type": "power", "exponent": 2},
    {"type": "groupnorm", "groups": 1},
    {"type": "channel_shuffle", "groups": 2},
    {"type": "channel_slice", "start": 0},
    {"type": "reshape", "shape": [-1, 1, 1]},
    {"type": "dense", "units": 2},
    *({"type": "residual", "layers": [], "merge": merge} for merge in ("add", "multiply", "concat")),
]


def of_type(*types):
    return [layer for layer in LAYERS if layer["type"] in types]


def assert_nan_survives(pairs, lowering):
    """Ones with one NaN, through each pair that fits. One program holds them all, which compiles sooner."""
    x = np.ones(SHAPE, np.float32)
    x[0, 11, 12, 3] = np.nan
    stacks = []
    for pair in pairs:
        with contextlib.suppress(runner.ShapeError):
            stacks.append(runner.build(pair, SHAPE, lowering=lowering))
    # Each gets its own input, or the compiler would share their first layers and fuse nothing into the second.
    run = jax.jit(lambda params, xs: [stack.apply(p, x) for stack, p, x in zip(stacks, params, xs, strict=True)])
    assert stacks
    for stack, y in zip(stacks, run([stack.params for stack in stacks], [x] * len(stacks)), strict=True):
        *_, (_, expected) = reference_outputs(stack.nodes, jax.device_get(stack.params | stack.state), x)
        assert np.isnan(expected).any()
        assert np.array_equal(np.isnan(y), np.isnan(expected)), [node.layer for node in stack.nodes]


TYPES = list(dict.fromkeys(layer["type"] for layer in LAYERS))


def test_no_type_is_left_out():
    assert {*TYPES, "block", "add", "multiply", "concat"} == BUILT_IN.keys()


@pytest.mark.parametrize("first", TYPES)
def test_every_type_before_and_after_others(first):
    """Each goes before a third of the types, in turn, and always before the reductions, which fuse the most."""
    draw = random.Random(first)
    seconds = dict.fromkeys([*TYPES[TYPES.index(first) % 3 :: 3], "pool", "global_pool", "channel_pool", "softmax"])
    assert_nan_survives([[draw.choice(of_type(first)), draw.choice(of_type(second))] for second in seconds], "auto")


@pytest.mark.parametrize("lowering", ["auto", "plain"])
@pytest.mark.parametrize("fn", ["relu", "relu6", "hardsigmoid", "clip"])
def test_a_clamp_before_each_reduction(fn, lowering):
    """Written as a max, these are fused into the reduction behind them, and lose NaN there."""
    reductions = [
        *of_type("global_pool", "channel_pool", "softmax", "groupnorm"),
        {"type": "pool", "kind": "avg", "size": 24},
    ]
    assert_nan_survives([[{"type": "activation", "fn": fn, "min": 0}, layer] for layer in reductions], lowering)
