"""Each layer against PyTorch, on one to three axes: its values, its reference, and its gradients."""

import jax
import numpy as np
import pytest

import runner
from runner.graph.nodes import reference_outputs

torch = pytest.importorskip("torch")
F = torch.nn.functional

SIZES = {1: (11,), 2: (7, 10), 3: (5, 6, 7)}
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def by_axes(name, axes):
    return getattr(F, f"{name}{axes}d")


def channel_wise(vector, x):
    return vector.reshape(-1, *(1,) * (x.ndim - 2))


def pixel_shuffle_any(x, factor):
    """PyTorch's own takes two axes. For the others, its definition is written out."""
    if x.ndim == 4:
        return F.pixel_shuffle(x, factor)
    axes = x.ndim - 2
    y = x.new_zeros(len(x), x.shape[1] // factor**axes, *(n * factor for n in x.shape[2:]))
    for number, phase in enumerate(np.ndindex((factor,) * axes)):
        y[:, :, *(slice(start, None, factor) for start in phase)] = x[:, number :: factor**axes]
    return y


def pixel_unshuffle_any(x, factor):
    if x.ndim == 4:
        return F.pixel_unshuffle(x, factor)
    phases = np.ndindex((factor,) * (x.ndim - 2))
    return torch.stack([x[:, :, *(slice(start, None, factor) for start in phase)] for phase in phases], 2).flatten(1, 2)


def global_response_norm(x, weight, bias):
    norms = torch.linalg.vector_norm(x, dim=tuple(range(2, x.ndim)), keepdim=True)
    return channel_wise(weight, x) * x * norms / (norms.mean(1, True) + 1e-6) + channel_wise(bias, x) + x


# By name: our layer, and PyTorch's function of (x, weights, axes). Inputs have 8 channels.
LAYERS = {
    "conv": (
        {"type": "conv", "filters": 6, "size": 3, "stride": 2, "padding": 2, "dilation": 2, "groups": 2},
        lambda x, w, n: by_axes("conv", n)(x, *w, 2, 2, 2, 2),
    ),
    "depthwise conv": (
        {"type": "conv", "size": 3, "groups": "depthwise", "padding": 1, "boundary": "reflect"},
        lambda x, w, n: by_axes("conv", n)(F.pad(x, (1, 1) * n, "reflect"), *w, groups=8),
    ),
    "conv_transpose": (
        {"type": "conv_transpose", "filters": 5, "size": 4, "stride": 2, "padding": 1},
        lambda x, w, n: by_axes("conv_transpose", n)(x, *w, 2, 1),
    ),
    "conv_transpose, every setting": (
        {"type": "conv_transpose", "filters": 6, "size": 2, "stride": 3, "padding": 1, "output_padding": 2}
        | {"dilation": 2, "groups": 2},
        lambda x, w, n: by_axes("conv_transpose", n)(x, *w, 3, 1, 2, 2, 2),
    ),
    "max pool": (
        {"type": "pool", "size": 3, "stride": 2, "padding": 1, "ceil": True},
        lambda x, w, n: by_axes("max_pool", n)(x, 3, 2, 1, ceil_mode=True),
    ),
    "avg pool": (
        {"type": "pool", "kind": "avg", "size": 3, "stride": 2, "padding": 1},
        lambda x, w, n: by_axes("avg_pool", n)(x, 3, 2, 1, count_include_pad=False),
    ),
    "max pool to a size": ({"type": "pool", "output": 3}, lambda x, w, n: by_axes("adaptive_max_pool", n)(x, 3)),
    "avg pool to a size": (
        {"type": "pool", "kind": "avg", "output": 6},
        lambda x, w, n: by_axes("adaptive_avg_pool", n)(x, 6),
    ),
    "global pool": ({"type": "global_pool"}, lambda x, w, n: x.flatten(2).mean(2)),
    "nearest by 2": ({"type": "upsample", "scale": 2}, lambda x, w, n: F.interpolate(x, scale_factor=2)),
    "nearest to a size": ({"type": "upsample", "size": 9}, lambda x, w, n: F.interpolate(x, 9)),
    "linear by 1.5": (
        {"type": "upsample", "scale": 1.5, "kind": "linear"},
        lambda x, w, n: F.interpolate(x, scale_factor=1.5, mode=LINEAR[n]),
    ),
    "linear, corners aligned": (
        {"type": "upsample", "size": 13, "kind": "linear", "align_corners": True},
        lambda x, w, n: F.interpolate(x, 13, mode=LINEAR[n], align_corners=True),
    ),
    "pad and crop": (
        {"type": "pad", "padding": [[2, -1]], "boundary": "constant", "fill": 3},
        lambda x, w, n: F.pad(x, (2, -1) * n, value=3),
    ),
    "pad by wrapping": (
        {"type": "pad", "padding": 2, "boundary": "wrap"},
        lambda x, w, n: F.pad(x, (2, 2) * n, "circular"),
    ),
    "groupnorm": ({"type": "groupnorm", "groups": 2}, lambda x, w, n: F.group_norm(x, 2, *w)),
    "layernorm": ({"type": "layernorm"}, lambda x, w, n: F.layer_norm(x.movedim(1, -1), [8], *w).movedim(-1, 1)),
    "scale": ({"type": "scale"}, lambda x, w, n: x * channel_wise(w[0], x) + channel_wise(w[1], x)),
    "reshape": ({"type": "reshape", "shape": [-1, 2, 4]}, lambda x, w, n: x.reshape(len(x), 4, -1, 2)),
    "channel_slice": ({"type": "channel_slice", "start": 1, "stop": -1, "step": 2}, lambda x, w, n: x[:, 1:-1:2]),
    "channel_shuffle": ({"type": "channel_shuffle", "groups": 2}, lambda x, w, n: F.channel_shuffle(x, 2)),
    "pixel_shuffle": ({"type": "pixel_shuffle", "scale": 2}, lambda x, w, n: pixel_shuffle_any(x, 2)),
    "prelu": ({"type": "prelu"}, lambda x, w, n: F.prelu(x, *w)),
    "power": ({"type": "power", "exponent": 3}, lambda x, w, n: x**3),
    "log_softmax": ({"type": "log_softmax"}, lambda x, w, n: F.log_softmax(x, 1)),
    "lrn": ({"type": "lrn", "size": 4, "alpha": 0.5, "k": 2}, lambda x, w, n: F.local_response_norm(x, 4, 0.5, k=2)),
    "grn": ({"type": "grn"}, lambda x, w, n: global_response_norm(x, *w)),
    "dense": ({"type": "dense", "units": 3}, lambda x, w, n: F.linear(x.flatten(1), *w)),
}
ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
    "mish": F.mish,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "clip": lambda x: x.clamp(-1.25, 2.25),
}


def assert_as_pytorch(layers, function, x, lowering="auto"):
    """`function(x, weights)` takes channels first, and the weights in the order of the stack."""
    stack, rng = runner.build(layers, x.shape, lowering=lowering), np.random.default_rng(1)
    params = {key: rng.standard_normal(value.shape, np.float32) for key, value in stack.params.items()}
    leaves = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in (x, *params.values())]
    expected = function(leaves[0].movedim(-1, 1), leaves[1:]).movedim(1, -1)
    cotangent = rng.standard_normal(expected.shape, np.float32)
    expected.backward(torch.tensor(cotangent))

    def with_gradients(params, x):
        y, pull_back = jax.vjp(stack.apply, params, x)
        return y, pull_back(cotangent)

    y, (by_params, by_input) = jax.jit(with_gradients)(params, x)
    *_, (_, reference) = reference_outputs(stack.nodes, params, x)
    np.testing.assert_allclose(reference, expected.detach(), atol=1e-10)
    found = [y, by_input, *(by_params[key] for key in params)]
    for ours, theirs in zip(found, [expected.detach(), *(leaf.grad for leaf in leaves)], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * float(theirs.abs().max()))


def noise(axes, channels=8):
    return np.random.default_rng(0).standard_normal((2, *SIZES[axes], channels), np.float32)


@pytest.mark.parametrize("axes", SIZES)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(name, axes):
    layer, function = LAYERS[name]
    assert_as_pytorch([layer], lambda x, weights: function(x, weights, axes), noise(axes))


@pytest.mark.parametrize("name", [name for name in LAYERS if "conv" in name or name in ("max pool", "avg pool")])
def test_the_stock_form_of_a_layer(name):
    layer, function = LAYERS[name]
    assert_as_pytorch([layer], lambda x, weights: function(x, weights, 3), noise(3), "plain")


@pytest.mark.parametrize("axes", SIZES)
def test_pixel_unshuffle(axes):
    x = noise(axes)[:, *[slice(4)] * axes]
    assert_as_pytorch([{"type": "pixel_unshuffle"}], lambda x, weights: pixel_unshuffle_any(x, 2), x)


@pytest.mark.parametrize("fn", ACTIVATIONS)
def test_an_activation_with_its_kinks(fn):
    x = np.arange(-8, 8, 0.25, np.float32).reshape(1, -1, 1)
    layer = {"type": "activation", "fn": fn, "min": -1.25, "max": 2.25}
    assert_as_pytorch([layer], lambda x, weights: ACTIVATIONS[fn](x), x)


@pytest.mark.parametrize("axes", SIZES)
def test_merges_with_channels_only_values_and_a_gate(axes):
    layers = [
        {"type": "global_pool", "name": "flat"},
        {"type": "pool", "name": "cell", "output": 1, "from": "input"},
        {"type": "channel_pool", "name": "gate", "from": "input"},
        {"type": "multiply", "from": ["flat", "input", "gate"]},
        {"type": "add", "from": ["multiply1", "cell", "input"]},
        {"type": "concat", "from": ["flat", "add1", "gate", "cell"]},
    ]

    def function(x, weights):
        cells = tuple(range(2, x.ndim))
        flat, cell, gate = x.mean(cells, True), x.amax(cells, True), x.amax(1, True)
        return torch.cat([flat.expand_as(x), flat * x * gate + cell + x, gate, cell.expand_as(x)], 1)

    assert_as_pytorch(layers, function, noise(axes))


@pytest.mark.parametrize("kind", ["groupnorm", "layernorm"])
def test_normalising_many_values_far_from_zero(kind):
    x = 100 + np.random.default_rng(0).standard_normal((2, 90, 70, 8), np.float32)
    layer, function = LAYERS[kind]
    expected = function(torch.tensor(x).double().movedim(-1, 1), [None, None], 2).movedim(1, -1)
    np.testing.assert_allclose(runner.build([layer], x.shape)(x), expected, atol=2e-4)
