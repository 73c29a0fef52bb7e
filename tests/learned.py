"""What the tests of learned stacks share."""

import jax
import numpy as np
import pytest

import runner
from runner.graph.nodes import reference_outputs
from runner.lowering import conv_lowerings
from runner.runtime import split

RELU, POOL, NORM = {"type": "activation", "fn": "relu"}, {"type": "pool"}, {"type": "batchnorm"}


def conv(filters, size=3, **settings):
    return {"type": "conv", "filters": filters, "size": size, "mode": "same", **settings}


def dense(units):
    return {"type": "dense", "units": units}


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def build(layers, shape, **compute):
    """A stack whose biases and running statistics are not the zeros and ones that would hide a mistake."""
    stack = runner.build(layers, shape, cache=False, **compute)
    weights = jax.device_get(stack.params | stack.state)
    for seed, (key, value) in enumerate(sorted(weights.items())):
        if value.ndim == 1:
            noise = normal(value.shape, seed)
            weights[key] = 0.5 + noise**2 if key.endswith("running_var") else noise
    stack.load(weights)
    return stack


def reference(stack, x, params=None):
    """The last layer's output, by NumPy in float64."""
    *_, (_, y) = reference_outputs(stack.nodes, jax.device_get((params or stack.params) | stack.state), x)
    return y


def relative_error(found, expected):
    return np.abs(np.asarray(found) - expected).max() / np.abs(expected).max()


def weighted_sum(y, weights):
    return (y * weights).reshape(len(y), -1).sum(1)


def trainer(stack, x, key=0):
    """params -> (loss, state, gradients) of one training step, with a loss that weighs every output differently."""
    weights = normal((len(x), *stack.nodes[-1].output_shape), 1).astype(stack.compute.storage_dtype)
    step = jax.jit(stack.gradient(weighted_sum, len(x)), compiler_options=stack.compiler_options(len(x)))

    def run(params=None):
        with stack.numerics():
            arguments = jax.device_get((params or stack.params, stack.state, x.astype(weights.dtype), weights))
            return jax.device_get(step(*arguments, jax.random.key(key)))

    return run


def random_conv(draw):
    """A convolution with any of the settings, and an input shape that it fits."""
    groups = draw.choice((1, 1, 1, 2, "depthwise"))
    channels, filters = (draw.choice((1, 3, 6, 11, 16, 20, 32, 40)) for _ in range(2))
    if groups == 2:
        channels, filters = 2 * channels, 2 * filters
    elif groups == "depthwise":
        filters = channels * draw.choice((1, 2))
    usual = draw.random() < 0.5
    layer = conv(
        filters,
        [draw.choice((3, 3, 4, 5) if usual else (1, 2, 3, 5)) for _ in range(2)],
        groups=groups,
        stride=1 if usual else [draw.randint(1, 3) for _ in range(2)],
        dilation=[draw.choice((1, 1, 2, 3)) for _ in range(2)],
        mode=draw.choice(("same", "valid", "full")),
        padding=[[draw.choice((0, 0, 1, 4)) for _ in range(2)] for _ in range(2)],
        boundary=draw.choice(("zero", "zero", "reflect", "wrap")),
        flip=draw.random() < 0.3,
        bias=draw.random() < 0.7,
    )
    return layer, (draw.choice((1, 2, 3, 6, 7)), draw.randint(13, 24), draw.randint(13, 24), channels)


# By case: the lowering that it gets under `small_thresholds`, the layer, and the input's shape.
CASES = {
    "winograd": ("winograd", conv(16), (4, 14, 15, 16)),
    "winograd, odd channels": ("winograd", conv(20, [5, 4], mode="full", boundary="reflect"), (2, 11, 12, 11)),
    "winograd, dilated": ("winograd", conv(16, dilation=[2, 3]), (2, 15, 16, 16)),
    "winograd, in strips": ("winograd", conv(16, mode="valid"), (1, 63, 60, 16)),
    "winograd, grouped": ("winograd_by_group", conv(32, groups=2), (2, 16, 16, 32)),
    "few inputs": ("slices", conv(6, [2, 3], stride=[2, 1], flip=True), (2, 9, 10, 3)),
    "depthwise": ("slices", conv(16, groups="depthwise", stride=2), (2, 9, 10, 8)),
    "small groups": ("slices", conv(6, 2, groups=3, dilation=2), (2, 9, 10, 6)),
    "1x1": ("patches", conv(16, 1, stride=2), (2, 9, 9, 16)),
    "short rows": ("patches", conv(32, stride=2), (2, 9, 10, 32)),
    "strided": ("direct", conv(32, stride=[2, 3], dilation=[3, 2], padding=[[4, 0], [0, 1]]), (2, 13, 40, 16)),
    "long stride": ("direct", conv(32, 4, stride=4), (2, 9, 50, 16)),
    "mostly padding": ("plain", conv(4, dilation=30), (2, 9, 10, 2)),
    "few outputs": ("direct", conv(4, 2, mode="full"), (2, 9, 10, 12)),
}


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    """Lets arrays that are quick to test take the paths made for large ones."""
    monkeypatch.setattr(conv_lowerings, "_WINOGRAD_FLOPS", 0)
    monkeypatch.setattr(conv_lowerings, "_CACHE_BYTES", 2**16)
    monkeypatch.setattr(conv_lowerings, "_STRIPS", 4)
    monkeypatch.setattr(split, "_SHARE_FLOPS", 1)
    monkeypatch.setattr(split, "_FLOPS_PER_PARAMETER", 0)
