"""What the tests of learned stacks share."""

import jax
import numpy as np

from runner.config.compute import Compute
from runner.graph.expansion import expand
from runner.graph.nodes import infer_shapes, initial_weights, reference_outputs
from runner.runtime.stack import Stack

RELU, POOL, NORM = {"type": "activation", "fn": "relu"}, {"type": "pool"}, {"type": "batchnorm"}


def conv(filters, size=3, **settings):
    return {"type": "conv", "filters": filters, "size": size, "mode": "same", **settings}


def dense(units):
    return {"type": "dense", "units": units}


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def build(layers, shape, **compute):
    """A stack whose biases and running statistics are not the zeros and ones that would hide a mistake."""
    nodes = infer_shapes(expand(layers).links, shape[1:])
    stack = Stack(nodes, initial_weights(nodes, 0), Compute(**compute))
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
    step = jax.jit(stack.gradient(weighted_sum, len(x)))

    def run(params=None):
        with stack.numerics():
            arguments = jax.device_get((params or stack.params, stack.state, x.astype(weights.dtype), weights))
            return jax.device_get(step(*arguments, jax.random.key(key)))

    return run


def pullbacks(stack):
    """(x, dy, params) -> (y, dx, the parameters' gradients), compiled once."""

    @jax.jit
    def both_ways(x, dy, params):
        y, pull = jax.vjp(stack.apply, params, x)
        return y, *pull(dy)[::-1]

    def run(x, dy, params=None):
        with stack.numerics():
            arguments = jax.device_get((x, dy, params or stack.params))
            return jax.device_get(both_ways(*jax.tree.map(lambda a: a.astype(stack.compute.dtype), arguments)))

    return run


def random_conv(draw):
    """A convolution with any of the settings, and an input shape that it fits. Sizes of 1 and odd counts abound."""
    axes, groups = draw.choice((1, 2, 2, 2, 3)), draw.choice((1, 1, 1, 2, 3, "depthwise"))
    channels, filters = (draw.choice((1, 2, 3, 7, 16, 17, 33, 70)) for _ in range(2))
    if groups == "depthwise":
        filters = channels * draw.choice((1, 1, 2))
    elif groups > 1:
        channels, filters = groups * (channels // 2 + 1), groups * (filters // 2 + 1)

    def each(*choices):
        return [draw.choice(choices) for _ in range(axes)]

    layer = conv(filters, each(1, 2, 3, 3, 5), groups=groups, stride=each(1, 1, 2, 3), dilation=each(1, 1, 2, 7))
    layer["bias"], shape = draw.random() < 0.7, (draw.choice((1, 2, 5)), *each(1, 2, 5, 9, 30 // axes), channels)
    if draw.random() < 0.25:
        del layer["mode"]
        cut = [[(size - 1) // 2, 0] for size in layer["size"]]
        extra = [draw.randrange(stride) for stride in layer["stride"]]
        return layer | {"type": "conv_transpose", "padding": cut, "output_padding": extra}, shape
    settings = {"mode": draw.choice(("same", "same", "full")), "padding": each([0, 0], [0, 0], [1, 0], [0, 4])}
    return layer | settings | {
        "boundary": draw.choice(("zero", "zero", "edge", "wrap")),
        "flip": draw.random() < 0.3,
    }, shape


def random_pool(draw, axes):
    size = [draw.choice((1, 2, 2, 3, 5)) for _ in range(axes)]
    tiling = {"size": size, "kind": draw.choice(("max", "max", "avg", "l2")), "mode": "same"}
    return POOL | tiling | draw.choice(({}, {"stride": 1}, {"stride": 2, "count_padding": True}))


# By case: the lowering that it gets, the layer, and the input's shape.
CASES = {
    "winograd": ("winograd", conv(32), (4, 22, 21, 32)),
    "winograd, odd channels": ("winograd", conv(90, [5, 3], mode="full", boundary="reflect"), (3, 17, 19, 27)),
    "winograd, signal": ("winograd", conv(64, 5), (2, 500, 64)),
    "winograd, volume": ("winograd", conv(32, mode="valid"), (1, 13, 14, 15, 24)),
    "winograd, dilated": ("winograd", conv(32, dilation=[2, 3]), (2, 31, 34, 32)),
    "few inputs": ("direct", conv(6, [2, 3], stride=[2, 1], flip=True), (2, 9, 10, 3)),
    "strided": ("direct", conv(32, stride=[2, 3], dilation=[3, 2], padding=[[4, 0], [0, 1]]), (2, 13, 40, 16)),
    "1x1, several panels": ("direct", conv(200, 1), (3, 9, 9, 40)),
    "heavy weights": ("direct", conv(130, stride=2), (1, 9, 9, 384)),
    "groups": ("direct", conv(6, 2, groups=3, dilation=2, boundary="reflect"), (2, 9, 10, 6)),
    "mostly padding": ("direct", conv(4, dilation=30), (2, 9, 10, 2)),
    "signal": ("direct", conv(5, 9, stride=2), (2, 3000, 2)),
    "depthwise": ("depthwise", conv(200, groups="depthwise", stride=2), (2, 19, 20, 100)),
    "transposed": (
        "direct",
        {"type": "conv_transpose", "filters": 10, "size": 4, "stride": 2, "groups": 2},
        (2, 9, 8, 6),
    ),
    "dense": ("dense", dense(20), (3, 6, 7, 90)),
}
