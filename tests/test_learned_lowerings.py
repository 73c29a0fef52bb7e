"""The generated kernels of learned layers: right on any shape, within their buffers, and the same every time."""

import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accuracy import DATA, assert_accurate, draw_data
from commands import ROOT, cli, folder_of, record_of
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

import runner
from runner.errors import ConfigError
from runner.layers.window import Window
from runner.lowering.cpu import kernel, processor
from runner.lowering.cpu.batchnorm import Moments
from runner.lowering.cpu.direct import Direct
from runner.lowering.cpu.epilogue import Epilogue
from runner.lowering.cpu.geometry import Geometry, axes_of
from runner.lowering.cpu.pools import WindowMax
from runner.lowering.cpu.weight_gradient import WeightGradient
from runner.lowering.cpu.winograd import Winograd
from runner.machine import core_ids, keep_to_cores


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


@pytest.mark.parametrize(("case", "form"), [("winograd, odd channels", "host"), ("winograd, dilated", "avx2")])
def test_winograd_keeps_within_its_buffers(case, form):
    _, layer, shape = CASES[case]
    with generating_for(form), guard_pages():
        assert_follows_the_rule(build([layer], shape), [layer], shape, kinds=["blank background"])


def fill_most(fill):
    x = np.random.default_rng(0).random((1, 96, 96, 16), np.float32)
    x[:, :56] = fill
    return x


@pytest.mark.parametrize(
    "x", [fill_most(1e20), fill_most(-9999), fill_most(0), 1e-25 * fill_most(1e4), 2e37 * fill_most(0)]
)
def test_winograd_beside_no_data_and_at_the_ends_of_the_range(x):
    stack = build([conv(32, bias=False)], x.shape)
    assert stack.lowerings(1)["conv1"] == "winograd"
    assert_accurate(stack(x), reference(stack, x), reference(stack, np.abs(x), magnitudes(stack.params)))


WEIGHTS = {
    "identity": lambda w: np.eye(32)[..., None, None] * np.pad([[1]], 1),
    "pruned": lambda w: w * (np.abs(w) > np.quantile(np.abs(w), 0.97)),
    "one tap": lambda w: w * np.pad([[1]], ((0, 2), (2, 0))),
    "one filter of one weight": lambda w: np.concatenate([w[1:], w[:1] * (w[:1] == w[0].max())]),
    "channels of all scales": lambda w: w * np.geomspace(1e-6, 1e6, 32)[:, None, None],
    "dead channels and filters": lambda w: w * np.outer(np.arange(32) % 3, np.arange(32) % 4)[..., None, None],
}


@pytest.mark.parametrize("kind", WEIGHTS)
def test_winograd_with_awkward_weights(kind):
    """Values of many sizes lie side by side, so that whatever falls on a zero weight would show."""
    stack, rng = build([conv(32, bias=False)], (4, 22, 21, 32)), np.random.default_rng(0)
    stack.params["conv1.weight"] = WEIGHTS[kind](np.asarray(stack.params["conv1.weight"]))
    for spread in (0, 0.5, 1, 2, 4):
        x = (rng.lognormal(0, spread, (4, 22, 21, 32)) * rng.integers(0, 2, (4, 22, 21, 32))).astype("float32")
        assert_accurate(stack(x), reference(stack, x), reference(stack, x, magnitudes(stack.params)))


@pytest.mark.parametrize(("size", "shape"), [(3, (40, 12, 12, 16)), (5, (40, 12, 12, 64)), (3, (40, 8, 8, 8, 16))])
def test_winograd_beside_stars_of_every_brightness(size, shape):
    """Some are dim enough to pass the guard, which must leave room to spare, and the rest show where it stops."""
    stack, rng = build([conv(32, size, bias=False)], shape), np.random.default_rng(0)
    x = rng.random(shape, np.float32)
    for image, brightness in zip(x, np.geomspace(1, 1e5, len(x)), strict=True):
        image[tuple(rng.integers(shape[1:]))] = brightness
    assert stack.lowerings(len(x))["conv1"] == "winograd"
    assert_accurate(stack(x), reference(stack, x), reference(stack, x, magnitudes(stack.params)), tolerance=3e-5)


@pytest.mark.parametrize("distinct", [1, 3, 256])
def test_winograd_on_channels_that_are_all_alike(distinct):
    """As behind a layer with constant weights. Nothing cancels, and equal terms all round the same way."""
    shape, rng = (12, 16, 16, 256), np.random.default_rng(0)
    stack, x = build([conv(16, bias=False)], shape), rng.lognormal(0, 2, (*shape[:-1], 1)).astype("float32")
    stack.params["conv1.weight"] = rng.random((16, distinct, 3, 3))[:, np.arange(256) % distinct]
    assert stack.lowerings(len(x))["conv1"] == "winograd"
    expected = reference(stack, x.repeat(256, -1))
    assert_accurate(stack(x.repeat(256, -1)), expected, expected)


def test_winograd_on_filters_whose_channels_share_one_kernel():
    """No-data fill under a small tap: the window's allowance is small, and its tile's rounding adds up in full."""
    shape, rng = (8, 24, 24, 130), np.random.default_rng(0)
    stack = build([conv(16, bias=False)], shape)
    kernels = rng.uniform(0.5, 1.5, (16, 1, 3, 3)) * np.where(np.arange(9).reshape(3, 3) % 2, 1, 0.06)
    stack.params["conv1.weight"] = np.linspace(1, 2, 130)[:, None, None] * kernels
    x = np.where(rng.random((*shape[:-1], 1)) < 0.3, 9999, rng.random(shape)).astype("float32")
    assert stack.lowerings(len(x))["conv1"] == "winograd"
    expected = reference(stack, x)
    assert_accurate(stack(x), expected, expected)


def test_ordinary_values_do_pass_winograds_guard():
    """Only a tile that passes rounds whole numbers."""
    stack, x = build([conv(32, bias=False)], (4, 24, 24, 32)), np.round(9 * normal((4, 24, 24, 32))).clip(0)
    stack.params["conv1.weight"] = np.round(100 * normal((32, 32, 3, 3)))
    is_rounded = (np.asarray(stack(x)) != reference(stack, x)).reshape(4, 6, 4, 6, 4, 32).any((2, 4, 5))
    assert is_rounded.mean() > 0.95


def test_ties_and_blank_cells_behind_winograd_get_the_exact_gradient():
    """With no bias yet, a blank background sits right on the kink of each ReLU. Flat ones and patterns tie."""
    layers, shape = [conv(32), RELU, POOL, conv(64), RELU, POOL | {"size": 3, "stride": 2}, dense(10)], (16, 40, 40, 1)
    backgrounds = ([[0]], [[1]], [[1, 1, 2, 2]], np.kron([[1, 2], [3, 4]], np.ones((2, 2))))
    x = np.concatenate([np.tile(each, (4, 40, 40))[:, :40, :40, None] for each in backgrounds])
    x[:, 9:23, 14:30] = normal((16, 14, 16, 1))
    stack, exact = runner.build(layers, shape), runner.build(layers, shape, dtype="float64", lowering="plain")
    assert stack.lowerings(16, train=True)["conv2"] == "winograd"
    found, expected = (jax.tree.leaves(pullbacks(each)(x, normal((16, 10), 1))) for each in (stack, exact))
    assert max(map(relative_error, found, expected)) < 1e-5
    # Training lets rounding break ties, which must make no difference to the weights.
    summed = [len(x) * mean for mean in jax.tree.leaves(trainer(stack, x)()[2])]
    assert max(map(relative_error, summed, expected[2:])) < 1e-5


POOLED = [(conv(6, 5), (3, 15, 14, 1)), (conv(40), (3, 21, 22, 40)), (conv(9, groups=3), (2, 9, 8, 7, 6))]


@pytest.mark.parametrize(("layer", "shape"), POOLED, ids=["narrow", "wide", "volume"])
def test_gradients_through_a_fused_max_pool(layer, shape):
    with guard_pages():
        assert_like_plain([layer, RELU, POOL], shape)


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
    *(conv(17), RELU, POOL, conv(33), RELU, POOL, conv(19, stride=2), NORM, RELU),
    *({"type": "residual", "layers": [conv(19, groups="depthwise"), NORM]}, RELU),
    {"type": "residual", "layers": [POOL | {"stride": 1, "mode": "same"}], "merge": "concat"},
    *({"type": "global_pool"}, dense(3)),
]


def test_every_kernel_compiles_for_neon_and_is_right_at_its_width():
    x = normal((3, 29, 30, 2))
    with compiling_for_neon() as objects, guard_pages():
        stack = build(EVERY_KERNEL, x.shape)
        found, lowerings = trainer(stack, x)(), stack.lowerings(3, train=True)
        assert relative_error(stack(x), reference(stack, x)) < 1e-5
    expected = trainer(build(EVERY_KERNEL, x.shape, lowering="plain"), x)()
    assert len(objects) > 20 and {"winograd", "batch_statistics", "join"} <= set(lowerings.values())
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), found, expected)


def test_offsets_may_pass_32_bits():
    """Only the very last pixel is 1, and each kernel's last item must find it."""
    cpu, size = processor.find_cpu("float32", True), (5, 2**13, 2**12, 16)
    geometry = Geometry(axes_of(5, Window(size[1:3], size[1:3], (3, 3), padding=((1, 1),) * 2)), 16, 16)
    x = guarded_array(size, np.float32)
    x[-1, -1, -1] = 1
    assert x.size > 2**31
    for subject in (Direct(cpu, geometry, Epilogue()), Winograd(cpu, geometry, Epilogue(), sides=(1, 4, 4))):
        y, _ = run_last_item(subject, x, subject.pack(np.ones((16, 16, 3, 3), "f"), swapped=False, flipped=False))
        assert (y[-1, -1, -2:] == 16).all() and not y[-1, -1, -3].any()
    (y,) = run_last_item(WindowMax(cpu, replace(geometry, groups=16)), x)
    assert (y[-1, -1, -1] == 1).all() and not y[-1, -3, -1].any()
    assert (run_last_item(Moments(cpu, size), x)[-1, 0] == 1).all()
    assert run_last_item(WeightGradient(cpu, geometry), x, x, None)[-1].sum() == 16 * 16


def test_without_the_generator_layers_keep_stock_jax_and_the_record_says_so(monkeypatch):
    monkeypatch.setattr(processor, "host", lambda: None)
    config = {"input": {"source": "random", "shape": [2, 19, 19, 2]}, "layers": EVERY_KERNEL, "check": True}
    record = runner.run(config, ["timing.repeats=0"]).record
    assert record["check"]["passed"] and {layer["lowering"] for layer in record["layers"]} == {"plain"}
    assert set(build(EVERY_KERNEL, (2, 19, 19, 2)).lowerings(2, train=True).values()) == {"plain"}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs a way to keep a process on one core")
def test_a_released_run_reruns_close_and_then_identically_on_a_single_core():
    done = cli("rerun", shutil.copytree(ROOT / "tests" / "released_forward_run", "released"))
    assert "rerun     close" in done.stdout and "winograd" in done.stdout
    with ThreadPoolExecutor(1, initializer=keep_to_cores, initargs=[core_ids()[:1]]) as thread:  # Its child inherits.
        again = thread.submit(cli, "rerun", folder_of(done)).result()
    assert "rerun     identical" in again.stdout and record_of(folder_of(again))["env"]["cores"] == 1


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
