"""The generated kernels of learned layers: right on any shape, within their buffers, and the same every time."""

import random
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accuracy import DATA, assert_accurate, draw_data
from guard_pages import compiling_for_neon, generating_for, guard_pages, guarded_array, run_last_item
from learned import (
    CASES,
    NORM,
    POOL,
    RELU,
    build,
    conv,
    dense,
    normal,
    pullbacks,
    random_conv,
    random_pool,
    reference,
    relative_error,
    trainer,
)

from runner.errors import ConfigError
from runner.layers.window import Window
from runner.lowering.cpu import kernel, processor
from runner.lowering.cpu.direct import Direct
from runner.lowering.cpu.epilogue import Epilogue
from runner.lowering.cpu.geometry import Geometry, axes_of


def magnitudes(tree):
    return jax.tree.map(lambda array: np.abs(np.nan_to_num(array)), jax.device_get(tree))


def assert_follows_the_rule(stack, layers, shape, kinds=DATA):
    """Forward against NumPy, and in gradients against stock JAX in float64, with each kind of data on either side."""
    plain = pullbacks(build(layers, shape, dtype="float64", lowering="plain"))
    tuned, params, output_shape = pullbacks(stack), stack.params, (shape[0], *stack.nodes[-1].output_shape)
    for seed, kind in enumerate(kinds):
        x = draw_data(kind, shape, seed)
        dy = draw_data(kind if len(output_shape) > 2 else "noise", output_shape, seed + 1)
        dy = dy / np.float32(1e10 if kind == "no-data 1e20" else 1)  # Or products would overflow.
        scale, dx_scale, scales = plain(*magnitudes((x, dy, params)))
        (y, dx, gradients), (_, expected_dx, expected) = tuned(x, dy), plain(x, dy, params)
        for found in (y, stack(x)):
            assert_accurate(found, reference(stack, x), scale)
        assert_accurate(dx, expected_dx, dx_scale)
        for key in params if kind != "nan" else ():  # The stock gradient multiplies NaN by zeros of its own.
            assert_accurate(gradients[key], expected[key], scales[key])


@pytest.mark.parametrize("case", CASES)
def test_a_lowering_follows_the_accuracy_rule(case):
    lowering, layer, shape = CASES[case]
    stack = build([layer], shape)
    assert set(stack.lowerings(shape[0]).values()) == {lowering}
    assert_follows_the_rule(stack, [layer], shape)


def test_a_long_sum_of_equal_terms_follows_the_rule():
    stack, x = build([dense(16)], (12, 300_000)), np.ones((12, 300_000), "float32")
    stack.params["dense1.weight"] = np.full((16, 300_000), 0.1)
    assert relative_error(stack(x), reference(stack, x)) < 1e-4


def random_stack(seed):
    draw = random.Random(seed)
    layer, shape = random_conv(draw)
    activation = RELU | {
        "fn": draw.choice(("relu", "relu6", "tanh", "gelu", "leaky_relu")),
        "slope": draw.choice((-0.5, 0.1)),
    }
    behind = draw.sample([activation, NORM, random_pool(draw, len(shape) - 2)], draw.randint(0, 3))
    last = draw.choice(
        ([], [dense(draw.choice((1, 70)))], [{"type": "global_pool", "kind": draw.choice(("avg", "max"))}])
    )
    return [layer, *behind, *last], shape


def assert_like_plain(layers, shape, dtype="float64", tolerance=1e-11):
    stack, plain = build(layers, shape, dtype=dtype), build(layers, shape, dtype="float64", lowering="plain")
    x, dy = normal(shape), normal((shape[0], *stack.nodes[-1].output_shape), 1)
    assert relative_error(stack(x), reference(stack, x)) < tolerance
    for found, expected in zip(*(jax.tree.leaves(pullbacks(each)(x, dy)) for each in (stack, plain)), strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance * max(np.abs(expected).max(), 1))


@pytest.mark.parametrize("seed", range(12))
def test_random_stacks_keep_within_their_buffers(seed):
    with generating_for(("host", "host", "avx2")[seed % 3]), guard_pages():
        assert_like_plain(*random_stack(seed), *(("float32", 1e-4) if seed % 2 else ()))


EVERY_KERNEL = [
    *(conv(17), RELU, POOL, conv(19, stride=2), NORM, RELU, conv(19, groups="depthwise"), POOL | {"stride": 1}),
    *({"type": "global_pool"}, dense(3)),
]


def test_every_kernel_compiles_for_neon_and_is_right_at_its_width():
    x = normal((3, 13, 14, 2))
    with compiling_for_neon() as objects, guard_pages():
        found = trainer(build(EVERY_KERNEL, x.shape), x)()
    expected = trainer(build(EVERY_KERNEL, x.shape, lowering="plain"), x)()
    assert len(objects) > 20
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), found, expected)


def test_offsets_may_pass_32_bits():
    size, window = (5, 2**13, 2**12, 16), Window((2**13, 2**12), (2**13, 2**12), (3, 3), padding=((1, 1),) * 2)
    subject = Direct(processor.find_cpu("float32", True), Geometry(axes_of(5, window), 16, 16), Epilogue())
    x, weights = (
        guarded_array(size, np.float32),
        subject.pack(np.ones((16, 16, 3, 3), "f"), swapped=False, flipped=False),
    )
    x[-1, -1, -1] = 1
    y, _ = run_last_item(subject, x, weights)
    assert x.size > 2**31 and (y[-1, -1, -1] == 16).all() and not y[-1, -1, -3].any()


def test_without_the_generator_layers_keep_stock_jax(monkeypatch):
    monkeypatch.setattr(processor, "host", lambda: None)
    x = normal((2, 9, 9, 2))
    stack = build(EVERY_KERNEL, x.shape)
    assert set(stack.lowerings(2).values()) == set(stack.lowerings(2, train=True).values()) == {"plain"}
    assert relative_error(stack(x), reference(stack, x)) < 1e-5


def test_a_fixed_kernel_that_mixes_channels_is_exact_on_whole_numbers():
    kernel, x = np.round(4 * normal((3, 3, 16, 16))), np.round(9 * normal((2, 16, 16, 16)))
    stack = build([{"type": "conv", "kernel": kernel}], x.shape)
    np.testing.assert_array_equal(stack(x), reference(stack, x))


def test_a_pool_behind_a_convolution_keeps_nan():
    x = np.ones((1, 128, 128, 1))
    x[0, ::64, ::64] = np.nan
    stack = build([conv(1, 1), RELU, POOL], x.shape)
    assert np.isnan(stack(x)).sum() == 4


@pytest.fixture
def residual_stack():
    block = {"type": "residual", "layers": [conv(16), NORM, RELU, conv(16), NORM], "shortcut": [conv(16, 1), NORM]}
    layers = [conv(8), NORM, RELU, POOL, block, RELU, {"type": "flatten"}, dense(70), RELU, dense(3)]
    return build(layers, (1, 16, 16, 2))


def test_a_skip_is_added_by_the_convolution_before_it(residual_stack):
    assert "plain" not in residual_stack.lowerings(1).values()
    assert "plain" not in residual_stack.lowerings(2, train=True).values()
    x = normal((1, 16, 16, 2))
    assert relative_error(residual_stack(x), reference(residual_stack, x)) < 1e-5


def test_results_are_the_same_on_any_number_of_cores(residual_stack, monkeypatch):
    x, results = normal((40, 16, 16, 2)), []
    for cores in (1, 2, 5):
        monkeypatch.setattr(kernel, "usable_cores", lambda cores=cores: cores)
        results.append(trainer(residual_stack, x)())
    for result in results[1:]:
        jax.tree.map(np.testing.assert_array_equal, result, results[0])


def test_threads_may_call_a_stack_at_once(residual_stack):
    inputs = [normal((40, 16, 16, 2), seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda x: [np.asarray(residual_stack(x)) for _ in range(20)], inputs))
    for x, outputs in zip(inputs, found, strict=True):
        assert relative_error(outputs[0], reference(residual_stack, x)) < 1e-5
        assert all(np.array_equal(y, outputs[0]) for y in outputs)


def test_edited_weights_take_effect(residual_stack):
    x, params = normal((1, 16, 16, 2)), residual_stack.params
    for factor in (2, 3):
        before = residual_stack(x)
        params["conv1.weight"] = params["conv1.weight"] * factor
        assert relative_error(residual_stack(x), reference(residual_stack, x, params)) < 1e-5
        assert not np.allclose(residual_stack(x), before)
    params["conv1.bias"] = np.zeros(3)
    for call in (residual_stack, lambda x: residual_stack.apply(params, x)):
        with pytest.raises(ConfigError, match=r"conv1.bias should have the shape \[8\], but is \[3\]"):
            call(x)


def test_loading_weights_keeps_the_compiled_program(residual_stack):
    x, before = normal((1, 16, 16, 2)), residual_stack.program(1)
    residual_stack.load({key: 2 * np.asarray(v) for key, v in (residual_stack.params | residual_stack.state).items()})
    assert residual_stack.program(1).compiled is before.compiled
    assert relative_error(residual_stack(x), reference(residual_stack, x)) < 1e-5


def test_apply_works_under_jit_vmap_grad_and_jvp():
    stack, x = build([conv(16), RELU, POOL, dense(3)], (2, 16, 16, 16)), normal((3, 2, 16, 16, 16)).astype("float32")
    expected = reference(stack, x.reshape(6, 16, 16, 16)).reshape(3, 2, 3)
    assert relative_error(jax.jit(jax.vmap(stack.apply, (None, 0)))(stack.params, x), expected) < 1e-5

    slope = jax.jit(jax.grad(lambda params, x: jnp.sum(stack.apply(params, x) ** 2), (0, 1)))
    each, alone = jax.vmap(slope, (None, 0))(stack.params, x), slope(stack.params, x[1])
    for found, wanted in zip(jax.tree.leaves(each), jax.tree.leaves(alone), strict=True):
        assert relative_error(found[1], np.asarray(wanted)) < 1e-5

    def derivatives(stack):
        def energy(x):
            return jnp.sum(stack.apply(stack.params, x) ** 2)

        return jax.jvp(energy, (x[0],), (x[1],))[1], jax.jvp(jax.grad(energy), (x[0],), (x[1],))[1]

    plain = build([conv(16), RELU, POOL, dense(3)], x.shape[1:], lowering="plain")
    for found, wanted in zip(derivatives(stack), derivatives(plain), strict=True):
        assert relative_error(found, np.asarray(wanted)) < 1e-4
