"""Every lowering of fixed kernels and pooling, against SciPy and the layers' references."""

import contextlib
import math

import jax
import numpy as np
import pytest
from fixed_helpers import (
    BOUNDARIES,
    SIZES,
    activation,
    assert_close,
    build,
    by_scipy,
    channel_pool,
    compute,
    conv,
    kernel_for,
    pool,
    reference,
    with_fill,
)
from guard_pages import compiling_for_neon, generating_for, guard_pages, guarded_array, run_last_item

import runner
from runner.layers.activation import FORMULAS
from runner.layers.window import Window, along
from runner.lowering.cpu.filters.borders import Border
from runner.lowering.cpu.processor import find_cpu
from runner.lowering.fixed_lowerings import Filtering

KINDS = ("max", "avg", "l2")
every_form = pytest.mark.parametrize("form", SIZES)


@every_form
@pytest.mark.parametrize("turn", range(7))
def test_equals_scipy(form, turn):
    """A turn for each boundary, in `same` or `full`, and one for `valid`."""
    rng = np.random.default_rng([turn, len(form)])
    kernel = kernel_for(form, rng, turn)
    extra = rng.integers(0, 6, 2) if turn in (1, 4) and form != "spectral" else rng.integers(32, 60, 2)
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


def _random_tail(rng, count, axes):
    def maybe(layer):
        return [layer] if rng.random() < 0.6 else []

    geometry = {"size": rng.integers(1, 7, axes).tolist(), "mode": rng.choice(["valid", "valid", "same"])}
    geometry |= {"stride": rng.integers(1, 4, axes).tolist()} if rng.random() < 0.4 else {}
    return [
        *maybe(activation(rng.choice(list(FORMULAS)))),
        *maybe(channel_pool(rng.choice(KINDS), size=rng.choice([None, count]))),
        *maybe(activation(rng.choice(["relu", "abs", "tanh"]))),
        *maybe(pool(rng.choice(KINDS), **geometry)),
    ]


def random_case(seed):
    """Layers and an input that they fit, with sides from 1 to several tiles."""
    rng = np.random.default_rng(seed)
    axes, is_large = (2, 1, 2, 3, 2, 2, 1)[seed % 7], seed % 7 in (4, 6)
    while True:
        size = rng.integers(*[(200, 600), (18, 34)][axes - 1] if is_large else (1, (40, 14, 6)[axes - 1]), axes)
        bank = rng.standard_normal((rng.choice([1, 1, 2, 3] if is_large else [1, 1, 1, 2, 3, 6, 18]), *size))
        if not is_large and rng.random() < 0.4:
            bank = math.prod(along(rng.standard_normal(n), axis, axes + 1) for axis, n in enumerate(bank.shape))
        geometry = {
            "mode": rng.choice(["valid", "same", "full"]),
            "padding": rng.integers(0, 3, (axes, 2)).tolist(),
            "stride": rng.choice([1, 1, 1, 2, 3], axes).tolist(),
            "dilation": rng.choice([1, 1, 1, 2], axes).tolist(),
        }
        first = conv(bank / np.sqrt(bank[0].size), **geometry, **with_fill(rng.choice(BOUNDARIES)))
        layers = [first, *_random_tail(rng, len(bank), axes)][rng.random() < 0.2 and not is_large :]
        sides = np.exp(rng.uniform(3.5 * is_large, np.log([[5000], [100, 900], [20, 20, 200]][axes - 1]))).astype(int)
        shape = (rng.choice([1, 1, 2, 7]), *sides, rng.choice([1, 1, 2, 3, 5, 17]))
        if math.prod(shape) * bank.size < 3e7:
            x = rng.standard_normal(shape, np.float32)
            with contextlib.suppress(runner.ConfigError):
                return layers, x, reference(layers, x)


@pytest.mark.parametrize("seed", range(45))
def test_random_stacks_equal_the_reference_and_stay_inside_their_buffers(seed):
    layers, x, wanted = random_case(seed)
    with generating_for(("host", "avx2", "host")[seed % 3]), guard_pages():
        assert_close(compute(layers, x, dtype="float64" if seed % 4 == 3 else "float32"), wanted)


@every_form
def test_the_neon_form_compiles_and_is_right(form):
    rng = np.random.default_rng(1)
    layers = [conv(kernel_for(form, rng), mode="same", boundary="reflect"), activation("relu"), pool()]
    x = rng.standard_normal((1, 40, 41, 3), np.float32)
    with compiling_for_neon() as objects:
        assert_close(compute(layers, x, expect=form), reference(layers, x))
    assert objects


def test_offsets_past_32_bits():
    shape, bank = (3, 30_000, 30_000, 1), np.ones((1, 3, 3), np.float32)
    window = Window(shape[1:3], shape[1:3], (3, 3), padding=((1, 1), (1, 1)))
    filtering = Filtering.of_bank(find_cpu("float32", cache=False), bank, window, Border(window.padding, "edge"), 1)
    (kernel, tables), x = filtering.kernel(shape), guarded_array(shape, np.float32)
    x[-1, -2:, -2:, 0] = [[1, 10], [100, 1000]]
    assert run_last_item(kernel, x, tables)[-1, -1, -1, 0] == 4221


@pytest.mark.parametrize("kernel", [np.outer([3, 6, -9, 3, 3, 12], [7, 1, 0, -2, 5]), np.arange(169).reshape(13, 13)])
def test_small_examples_in_whole_numbers_are_exact(kernel):
    x = np.random.default_rng(3).integers(0, 256, (1, 20, 20, 1))
    np.testing.assert_array_equal(compute([conv(kernel, mode="full")], x), by_scipy(x, kernel, "full"))


def test_a_nearly_separable_kernel_is_not_split():
    kernel = np.ones((7, 7))
    kernel[2, 3] += 1e-5
    compute([conv(kernel)], np.ones((8, 8)), expect="stencil")


@every_form
def test_float64(form):
    rng = np.random.default_rng(4)
    kernel, x = kernel_for(form, rng), rng.random((1, 70, 70, 1))
    y = compute([conv(kernel, mode="same", boundary="wrap")], x, dtype="float64", expect=form)
    assert_close(y, by_scipy(x, kernel, "same", "wrap"), 1e-12)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sixteen_bits_accumulate_in_float32(dtype):
    x = np.full((12, 12), 256.0)
    assert (compute([conv([[1, 2**-10, -1]]), pool("l2")], x, dtype=dtype) == 0.5).all()
    assert (compute([pool("l2")], x, dtype=dtype) == 512).all()


@every_form
def test_gradients_under_jit_and_vmap_equal_those_of_plain(form):
    rng = np.random.default_rng(5)
    layers = [conv(kernel_for(form, rng) / 8, mode="same", boundary="reflect"), activation("tanh"), pool()]
    x = rng.standard_normal((2, 1, 33, 34, 2), np.float32)

    def through(lowering):
        stack = build(layers, x[0], lowering=lowering)
        return np.asarray(jax.jit(jax.vmap(jax.grad(lambda x: (stack.apply({}, x) ** 2).sum())))(x))

    assert_close(through("auto"), through("plain"), 1e-4)


@pytest.mark.parametrize("seed", [0, 1, 2, 3])
def test_derivatives_of_random_stacks_equal_those_of_plain(seed):
    layers, x, y = random_case(seed)
    dx, dy = (np.random.default_rng(seed).standard_normal(each.shape) for each in (x, y))

    def through(lowering):
        stack = build(layers, x, lowering=lowering, dtype="float64")
        with stack.numerics():
            both = jax.jit(lambda x: (jax.jvp(stack, (x,), (dx,))[1], jax.vjp(stack, x)[1](dy)[0]))
            return map(np.asarray, both(x.astype(float)))

    for found, wanted in zip(through("auto"), through("plain"), strict=True):
        assert_close(found, wanted, 1e-10)


@every_form
def test_values_under_vmap(form):
    rng = np.random.default_rng(6)
    layers = [conv(kernel_for(form, rng), mode="same"), activation("relu"), pool()]
    x = rng.standard_normal((2, 1, 50, 52, 1), np.float32)
    x[1, 0, 0, 0] = np.nan
    assert_close(np.asarray(jax.vmap(build(layers, x[0]))(x))[:, 0], reference(layers, x[:, 0]))


@pytest.mark.parametrize("tail", [[pool()], [channel_pool("l2", size=2)], [channel_pool("avg", size=4)], []])
@pytest.mark.parametrize("count", [6, 34])
def test_wide_banks(count, tail):
    rng = np.random.default_rng(count)
    x, layers = rng.standard_normal((2, 20, 21, 2), np.float32), [conv(rng.standard_normal((count, 3, 3))), *tail]
    assert_close(compute(layers, x), reference(layers, x))


@pytest.mark.parametrize("fn", FORMULAS)
def test_activations_and_their_slopes(fn):
    x = np.array([-200, -20, -2.5, -0.6, -1e-4, 1e-4, 0.25, 2, 15, 200, np.nan], np.float32).reshape(1, 1, -1, 1)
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
        ({"size": 3, "stride": 2, "padding": 1, "ceil": True}, "row_pool"),
        ({"size": [2, 3], "stride": 1, "dilation": 2, "mode": "same", "count_padding": True}, "row_pool"),
        ({"size": [5, 6], "stride": [2, 3], "padding": [[1, 2], [3, 0]], "ceil": True}, "row_pool"),
        ({"size": 4, "stride": 3, "dilation": [1, 2], "mode": "same", "ceil": True}, "plain"),
    ],
)
def test_pools_equal_the_reference(kind, geometry, lowering):
    x = np.random.default_rng(8).standard_normal((2, 70, 67, 3), np.float32)
    x[0, 5, 5, 0], x[1, 69, 0, 2] = np.nan, np.inf
    layers, settings = [pool(kind, **geometry)], {"lowering": "plain"} if lowering == "plain" else {}
    with guard_pages():
        assert_close(compute(layers, x, expect=lowering, **settings), reference(layers, x))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lowering", ["auto", "plain"])
def test_channel_and_global_pools_equal_the_reference(kind, lowering):
    x = np.random.default_rng(9).standard_normal((2, 70, 67, 6), np.float32)
    x[1, 69, 3, 4] = np.nan
    layers = [channel_pool(kind, size=3), {"type": "global_pool", "kind": kind}]
    x -= 9  # So that padding of 0 would win a maximum.
    assert_close(compute(layers, x, lowering=lowering), reference(layers, x))
