"""Gradients against finite differences in float64, and what training mode means."""

import jax
import numpy as np
import pytest
from learned import NORM, POOL, RELU, build, conv, dense, normal, reference, relative_error, trainer

from runner.layers.activation import FORMULAS
from runner.runtime.sharding import Shards, shard_count

STEP = 1e-7
DROPOUT = {"type": "dropout", "rate": 0.25}


def assert_slopes(function, point, gradients):
    """Along a random direction in each array of `point`, `function` rises as the gradient says."""
    for seed, (key, value) in enumerate(point.items()):
        direction = normal(value.shape, seed + 2)
        above, below = (function(point | {key: value + sign * STEP * direction}) for sign in (1, -1))
        expected = (above - below) / (2 * STEP)
        assert np.vdot(gradients[key], direction) == pytest.approx(expected, rel=1e-5, abs=1e-5), key


def input_gradient(stack, x, weights=1.0):
    with stack.numerics():
        slope = jax.grad(lambda params, x: (stack.apply(params, x) * weights).sum(), (0, 1))
        return jax.device_get(jax.jit(slope)(stack.params, x))


def assert_inference_gradients(layers, shape, **compute):
    stack, x = build(layers, shape, dtype="float64", **compute), normal(shape)
    weights = normal((len(x), *stack.nodes[-1].output_shape), 1)
    by_params, by_input = input_gradient(stack, x, weights)
    point = jax.device_get(stack.params) | {"x": x}
    assert_slopes(lambda at: (reference(stack, at["x"], at) * weights).sum(), point, by_params | {"x": by_input})


@pytest.mark.parametrize("lowering", ["auto", "plain"])
def test_every_layer_type(lowering):
    layers = [
        {"type": "conv", "kernel": ["sobel_x", "laplacian"], "mode": "same", "boundary": "symmetric"},
        {"type": "residual", "layers": [conv(4, 1), NORM, RELU]},
        POOL | {"size": 3, "stride": 2, "padding": 1, "ceil": True},
        POOL | {"size": 2, "stride": 1, "dilation": 2},
        POOL | {"kind": "avg", "stride": 1, "mode": "same"},
        POOL | {"kind": "l2", "stride": 1},
        {"type": "channel_pool", "kind": "l2", "size": 2},
        DROPOUT,
        {"type": "flatten"},
        dense(5),
        {"type": "softmax"},
    ]
    assert_inference_gradients(layers, (2, 11, 10, 2), lowering=lowering)


def test_every_activation_and_global_pool():
    branches = [{"type": "residual", "layers": [RELU | {"fn": fn, "max": 0.5}]} for fn in FORMULAS]
    others = {"layers": [{"type": "global_pool", "kind": "max"}], "shortcut": [{"type": "global_pool", "kind": "l2"}]}
    pools = {"type": "residual", "layers": [{"type": "residual", **others}], "shortcut": [{"type": "global_pool"}]}
    assert_inference_gradients([*branches, pools], (2, 3, 3, 2))


@pytest.mark.parametrize("lowering", ["auto", "plain"])
@pytest.mark.parametrize("before", [[], [conv(1, 1)]], ids=["alone", "behind a convolution"])
def test_a_tie_in_a_max_pool_goes_to_the_first_cell(lowering, before):
    x = np.ones((1, 4, 4, 1), "float32")
    _, gradient = input_gradient(build([*before, POOL], x.shape, lowering=lowering), x)
    np.testing.assert_array_equal(gradient[0, :, :, 0] != 0, np.tile([[1, 0], [0, 0]], (2, 2)))


@pytest.mark.parametrize("lowering", ["auto", "plain"])
def test_an_l2_pool_of_zeros_has_no_gradient(lowering):
    x = np.array([[0, 0, 3, 0], [0, 0, 0, 4]], "float32").reshape(1, 2, 4, 1)
    _, gradient = input_gradient(build([POOL | {"kind": "l2"}], x.shape, lowering=lowering), x)
    np.testing.assert_allclose(gradient, x / 5)


def test_training_with_batchnorm_skips_and_dropout():
    block = {"type": "residual", "layers": [conv(16), NORM]}
    layers = [conv(16), NORM, RELU, block, RELU, POOL, NORM, RELU, DROPOUT, dense(20), NORM, RELU, dense(3)]
    x = normal((8, 12, 12, 1))
    stack, plain = (build(layers, x.shape, dtype="float64", lowering=lowering) for lowering in ("auto", "plain"))
    step = trainer(stack, x)
    found = step()
    assert_slopes(lambda params: step(params)[0], jax.device_get(stack.params), found[2])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-10), found, trainer(plain, x)())
    jax.tree.map(np.testing.assert_array_equal, found, step())


@pytest.mark.parametrize(("middle", "batch", "devices"), [(DROPOUT, 23, 2), (NORM, 6, 2), (NORM, 5, 1)])
def test_a_batch_sharded_as_on_accelerators(middle, batch, devices):
    layers, x = [conv(8, bias=False), RELU, middle, dense(3)], normal((batch, 8, 8, 1))
    stack = build(layers, x.shape, lowering="plain", device="cpu")
    stack.shards = lambda batch: Shards(tuple(stack.devices[: shard_count(stack.nodes, 2, batch)]), batch)
    assert len(stack.shardings(batch)[1].device_set) == devices
    found, expected = trainer(stack, x)(), trainer(build(layers, x.shape, dtype="float64"), x)()
    assert found[0] == pytest.approx(expected[0], rel=1e-4)
    assert max(relative_error(found[2][key], expected[2][key]) for key in expected[2]) < 1e-5


@pytest.mark.parametrize("lowering", ["auto", "plain"])
def test_batchnorm_measures_the_whole_batch_however_far_from_zero(lowering):
    x = 1000 + normal((4, 200, 100, 2)) + np.arange(4).reshape(4, 1, 1, 1)
    stack, rows = build([NORM | {"momentum": 0.25}], x.shape, lowering=lowering), x.reshape(-1, 2)
    _, state, gradients = trainer(stack, x)()
    for name, value in (("running_mean", rows.mean(0)), ("running_var", rows.var(0, ddof=1))):
        key = f"batchnorm1.{name}"
        np.testing.assert_allclose(state[key], 0.75 * stack.state[key] + 0.25 * value, rtol=1e-4)
    assert state["batchnorm1.num_batches_tracked"] == 1
    expected = ((rows - rows.mean(0)) / rows.std(0) * normal(rows.shape, 1)).sum(0) / len(x)
    assert relative_error(gradients["batchnorm1.weight"], expected) < 1e-3


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    x = np.ones((64, 1, 1, 512), "float32")
    stack = build([DROPOUT, DROPOUT], x.shape)
    seen = []

    def watch(y, labels):
        jax.debug.callback(seen.append, y)
        return y.sum((1, 2, 3))

    step = jax.jit(build([DROPOUT, DROPOUT], x.shape, lowering="plain").gradient(watch, len(x)))
    for seed in (0, 1):
        jax.block_until_ready(step({}, {}, x, None, jax.random.key(seed)))
    first, second = (np.reshape(y, (64, 512)) for y in seen)
    np.testing.assert_allclose(np.unique(first), [0, 1 / 0.75**2], rtol=1e-6)
    assert first.mean() == pytest.approx(1, abs=0.02)
    for one, other in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.02
    np.testing.assert_array_equal(stack(x), x)
