"""Every lowering of fixed kernels and pooling, against SciPy and the layers' references."""

import jax
import numpy as np
import pytest
from fixed_helpers import (
    BOUNDARIES,
    activation,
    assert_close,
    build,
    by_scipy,
    channel_pool,
    compute,
    conv,
    pool,
    reference,
)

from runner.layers.activation import FORMULAS
from runner.lowering import fixed_lowerings

KINDS = ("max", "avg", "l2")
# Kernel sizes that lead to each lowering: odd, even and not square.
SIZES = {
    "shifted_sums": [(3, 3), (2, 4), (5, 1)],
    "separable": [(7, 7), (4, 10), (12, 3)],
    "looped_sums": [(13, 11), (2, 70), (12, 12)],
    "column_dft": [(13, 11), (8, 18), (20, 7)],
    "whole_fft": [(47, 3), (4, 46), (3, 49)],
}


@pytest.fixture(params=[*SIZES, "framed"])
def form(request, monkeypatch):
    """The name of a lowering, with the rules' sizes moved so that small images reach it."""
    monkeypatch.setattr(fixed_lowerings, "SPECTRAL_WORK", np.inf if request.param == "looped_sums" else 0)
    if request.param == "framed":
        monkeypatch.setattr(fixed_lowerings, "FRAMED_BYTES", 0)
        monkeypatch.setattr(fixed_lowerings, "FRAME_SHARE", 10)
        return "shifted_sums"
    return request.param


def kernel_for(form, rng, turn=0):
    height, width = SIZES[form][turn % 3]
    if form == "separable":
        return np.outer(rng.standard_normal(height), rng.standard_normal(width))
    return rng.standard_normal((height, width))


def with_fill(boundary):
    return {"boundary": boundary, "fill": 1.5 * (boundary == "constant")}


@pytest.mark.parametrize("turn", range(7))
def test_equals_scipy(form, turn):
    """A turn for each boundary, in `same` or `full`, and one for `valid`."""
    rng = np.random.default_rng([turn, len(form)])
    kernel = kernel_for(form, rng, turn)
    extra = rng.integers(0, 6, 2) if turn in (1, 4) else rng.integers(70, 100, 2)
    x = rng.standard_normal((rng.integers(1, 3), *(kernel.shape + extra), rng.choice([1, 3])), np.float32)
    mode = "valid" if turn == 6 else ("same", "full")[turn // 3]
    settings = {"mode": mode, "flip": bool(turn % 2), **with_fill(BOUNDARIES[turn % 6])}
    assert_close(compute([conv(kernel, **settings)], x, expect=form), by_scipy(x, kernel, **settings))


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_plain_equals_scipy(boundary):
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal((1, 90, 80, 2), np.float32), rng.standard_normal((4, 3))
    settings = {"mode": "same", **with_fill(boundary)}
    assert_close(compute([conv(kernel, **settings)], x, lowering="plain"), by_scipy(x, kernel, **settings))


def _random_tail(rng, count):
    def maybe(layer):
        return [layer] if rng.random() < 0.7 else []

    geometry = {"size": rng.integers(1, 4, 2).tolist(), "mode": rng.choice(["valid", "valid", "same"])}
    geometry |= {"stride": rng.integers(1, 4, 2).tolist()} if rng.random() < 0.3 else {}
    return [
        *maybe(activation(rng.choice(list(FORMULAS)))),
        *maybe(channel_pool(rng.choice(KINDS), size=rng.choice([None, count]))),
        *maybe(activation(rng.choice(["relu", "abs", "tanh"]))),
        *maybe(pool(rng.choice(KINDS), **geometry)),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_random_stacks_equal_the_reference(form, seed):
    rng = np.random.default_rng([seed, len(form)])
    bank = np.stack([kernel_for(form, rng, seed) / 4 for _ in range(rng.choice([1, 1, 2, 3]))])
    geometry = {
        "mode": rng.choice(["valid", "same", "full"]),
        "padding": rng.integers(0, 3, (2, 2)).tolist(),
        "stride": rng.integers(1, 4, 2).tolist() if seed % 2 else 1,
        "dilation": rng.integers(1, 3, 2).tolist() if seed == 3 else 1,
    }
    layers = [conv(bank, **geometry, **with_fill(rng.choice(BOUNDARIES))), *_random_tail(rng, len(bank))]
    size = 2 * np.array(bank.shape[1:]) + rng.integers(20, 70, 2)
    x = rng.standard_normal((rng.integers(1, 4), *size, rng.choice([1, 1, 2, 3])), np.float32)
    assert_close(compute(layers, x), reference(layers, x))


def test_values_that_are_not_finite_stay_in_their_windows(form):
    rng = np.random.default_rng(1)
    kernel, x = kernel_for(form, rng), rng.random((1, 150, 90, 1), np.float32)
    kernel[0] = 0
    stack = build([conv(kernel, mode="same")], x)
    for value, place in [(np.nan, (75, 40)), (np.nan, (149, 89)), (np.inf, (3, 50)), (-np.inf, (100, 0))]:
        spoilt = x.copy()
        spoilt[0, *place] = value
        assert_close(np.asarray(stack(spoilt)), by_scipy(spoilt, kernel, "same"))


@pytest.mark.parametrize("loud", [(slice(1, 2), slice(2, 3)), (slice(40), slice(None))], ids=["spike", "region"])
def test_quiet_values_stay_right_far_from_loud_ones(form, loud):
    rng = np.random.default_rng(2)
    kernel, x = kernel_for(form, rng), rng.random((1, 150, 70, 1), np.float32)
    x[0, *loud] *= 1e8
    assert_close(compute([conv(kernel)], x)[:, 40:], by_scipy(x, kernel)[:, 40:])


@pytest.mark.parametrize("kernel", [np.outer([3, 6, -9, 3, 3, 12], [7, 1, 0, -2, 5]), np.arange(169).reshape(13, 13)])
def test_small_examples_in_whole_numbers_are_exact(kernel):
    x = np.random.default_rng(3).integers(0, 256, (1, 20, 20, 1))
    np.testing.assert_array_equal(compute([conv(kernel, mode="full")], x), by_scipy(x, kernel, "full"))


def test_a_nearly_separable_kernel_is_not_split():
    kernel = np.ones((7, 7))
    kernel[2, 3] += 1e-5
    compute([conv(kernel)], np.ones((8, 8)), expect="shifted_sums")


def test_float64(form):
    rng = np.random.default_rng(4)
    kernel, x = kernel_for(form, rng), rng.random((1, 70, 70, 1))
    y = compute([conv(kernel, mode="same", boundary="wrap")], x, dtype="float64", expect=form)
    assert_close(y, by_scipy(x, kernel, "same", "wrap"), 1e-13)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sixteen_bits_accumulate_in_float32(dtype):
    x = np.full((12, 12), 256.0)
    assert (compute([conv([[1, 2**-10, -1]]), pool("l2")], x, dtype=dtype) == 0.5).all()
    assert (compute([pool("l2")], x, dtype=dtype) == 512).all()


def test_gradients_under_jit_and_vmap_equal_those_of_plain(form):
    rng = np.random.default_rng(5)
    layers = [conv(kernel_for(form, rng) / 8, mode="same", boundary="reflect"), activation("tanh"), pool()]
    x = rng.standard_normal((2, 1, 50, 52, 2), np.float32)

    def through(lowering):
        stack = build(layers, x[0], lowering=lowering)
        return np.asarray(jax.jit(jax.vmap(jax.grad(lambda x: (stack.apply({}, x) ** 2).sum())))(x))

    assert_close(through("auto"), through("plain"), 1e-4)


def test_values_under_vmap(form):
    rng = np.random.default_rng(6)
    layers = [conv(kernel_for(form, rng), mode="same"), activation("relu"), pool()]
    x = rng.standard_normal((2, 1, 50, 52, 1), np.float32)
    x[1, 0, 0, 0] = np.nan
    assert_close(np.asarray(jax.vmap(build(layers, x[0]))(x))[:, 0], reference(layers, x[:, 0]))


@pytest.mark.parametrize("tail", [[pool()], [channel_pool("l2")], []])
@pytest.mark.parametrize("count", [16, 32])
def test_wide_banks(count, tail):
    rng = np.random.default_rng(count)
    x, layers = rng.standard_normal((2, 20, 21, 2), np.float32), [conv(rng.standard_normal((count, 3, 3))), *tail]
    assert_close(compute(layers, x), reference(layers, x))


def test_a_tall_kernel_on_rows_of_a_power_of_two():
    x = np.random.default_rng(7).random((1, 30, 256, 1), np.float32)
    layers = [conv("gaussian", size=13, mode="same", boundary="edge"), pool()]
    assert_close(compute(layers, x, expect="separable"), reference(layers, x))


@pytest.mark.parametrize("fn", FORMULAS)
def test_activations_and_their_slopes(fn):
    x = np.array([-200, -20, -3, -0.5, -1e-4, 1e-4, 0.25, 2, 15, 200, np.nan], np.float32).reshape(1, 1, -1, 1)
    layers, wide = [activation(fn)], x.astype(float)
    stack = build(layers, x)
    values, slopes = jax.jit(lambda x: jax.jvp(stack, (x,), (np.ones(x.shape, np.float32),)))(x)
    np.testing.assert_allclose(values, reference(layers, x), rtol=1e-5, atol=1e-12)
    differences = (reference(layers, wide + 1e-6) - reference(layers, wide - 1e-6)) / 2e-6
    np.testing.assert_allclose(slopes[:, :, :-1], differences[:, :, :-1], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("layer", [activation("gelu"), activation("abs"), activation("leaky_relu", slope=-1)])
def test_an_activation_that_can_fall_comes_before_its_max_pool(layer):
    x, layers = [[-4, -1], [-0.5, -0.7]], [conv([1]), layer, pool()]
    assert_close(compute(layers, x), reference(layers, x), 1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("geometry", "lowering"),
    [
        ({"size": 3, "stride": 2, "padding": 1, "ceil": True}, "strided_slices"),
        ({"size": [2, 3], "stride": 1, "dilation": 2, "mode": "same", "count_padding": True}, "strided_slices"),
        ({"size": [5, 6], "stride": [2, 3], "padding": [[1, 2], [3, 0]], "ceil": True}, "two_pass_slices"),
        ({"size": 4, "stride": 3, "dilation": [1, 2], "mode": "same", "ceil": True}, "plain"),
    ],
)
def test_pools_equal_the_reference(kind, geometry, lowering):
    x = np.random.default_rng(8).standard_normal((2, 70, 67, 3), np.float32)
    x[0, 5, 5, 0], x[1, 69, 0, 2] = np.nan, np.inf
    layers, settings = [pool(kind, **geometry)], {"lowering": "plain"} if lowering == "plain" else {}
    assert_close(compute(layers, x, expect=lowering, **settings), reference(layers, x))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lowering", ["auto", "plain"])
def test_channel_and_global_pools_equal_the_reference(kind, lowering):
    x = np.random.default_rng(9).standard_normal((2, 70, 67, 6), np.float32)
    x[1, 69, 3, 4] = np.nan
    layers = [channel_pool(kind, size=3), {"type": "global_pool", "kind": kind}]
    assert_close(compute(layers, x, lowering=lowering), reference(layers, x))
