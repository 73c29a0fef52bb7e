"""The accuracy rule for fixed kernels, cell by cell, on the data that people have."""

import jax
import numpy as np
import pytest
from accuracy import DATA, assert_accurate, draw_data
from fixed_helpers import as_batch, assert_close, build, by_scipy, compute, conv
from guard_pages import generating_for


def disk(side):
    return (np.hypot(*np.mgrid[:side, :side] - side // 2) <= side // 2).astype(float)


def ripple(side):
    """It adds up to 0, and its tails are 1e-20 of its peak."""
    squares = np.square(np.mgrid[:side, :side] - side // 2).sum(axis=0) / (side / 14) ** 2
    taps = (squares - 2) * np.exp(-squares / 2)
    taps[side // 2, side // 2] -= taps.sum()
    return taps


_rng = np.random.default_rng(0)
KERNELS = {
    "small": ("stencil", _rng.standard_normal((3, 4))),
    "small disk": ("stencil", disk(13)),
    "whole lines": ("separable", np.outer([3, 6, -9, 0, 3, 12], [7, 1, 0, -2, 5])),
    "bell": ("separable", np.outer(*[np.exp(-np.square(np.linspace(-5, 5, 15)))] * 2)),
    "large": ("spectral", _rng.standard_normal((27, 28))),
    "large disk": ("spectral", disk(27)),
    "large whole": ("spectral", _rng.integers(-2, 3, (28, 27)).astype(float)),
    "large ripple": ("spectral", ripple(27)),
}


def images(shape):
    """Each kind of data with its usual patches, and with patches larger than any kernel."""
    for seed, kind in enumerate(DATA):
        yield kind, draw_data(kind, shape, seed)
        coarse = draw_data(kind, (1, 12, 12, 1), seed)
        yield kind, coarse.repeat(9, 1).repeat(9, 2)[:, : shape[1], : shape[2]]
    yield "faint and loud", draw_data("noise", shape) * np.logspace(-9, 9, shape[2], dtype=np.float32)[:, None]
    yield "whole numbers", np.where(draw_data("one bright star", shape) > 1, 2.0**40, draw_data("whole numbers", shape))
    yield "infinite", np.where(draw_data("one bright star", shape) > 1, np.inf, draw_data("blank background", shape))


def assert_follows_the_rule(found, x, kernel, kind, tolerance, **settings):
    wanted, scale = by_scipy(x, kernel, "same", **settings), by_scipy(np.abs(x), np.abs(kernel), "same", **settings)
    assert_accurate(found, wanted, scale, tolerance)
    if kind == "whole numbers" and (kernel == kernel.round()).all():
        np.testing.assert_array_equal(np.asarray(found)[scale < 2**24], wanted[scale < 2**24])


@pytest.mark.parametrize("name", KERNELS)
def test_values_and_gradients(name):
    (form, kernel), shape = KERNELS[name], (1, 70, 75, 1)
    kernel = np.pad(kernel, [(0, 1 - n % 2) for n in kernel.shape])  # Odd sides, whose adjoint is a correlation.
    stack = build([conv(kernel, mode="same")], np.empty(shape))
    assert list(stack.lowerings(1).values()) == [form]
    pull = jax.jit(lambda dy: jax.vjp(stack, np.zeros(shape, np.float32))[1](dy)[0])
    for kind, x in images(shape):
        assert_follows_the_rule(stack(x), x, kernel, kind, 1e-4)
        assert_follows_the_rule(pull(x), x, kernel, kind, 1e-4, flip=False)


@pytest.mark.parametrize(("processor", "dtype", "tolerance"), [("host", "float64", 1e-12), ("avx2", "float32", 1e-4)])
@pytest.mark.parametrize("kernel", [disk(41), ripple(41)], ids=["disk", "ripple"])
def test_transforms_in_other_forms(kernel, processor, dtype, tolerance):
    shape = (1, 50, 60, 1)
    with generating_for(processor):
        stack = build([conv(kernel, mode="same", boundary="wrap")], np.empty(shape), dtype=dtype)
        assert list(stack.lowerings(1).values()) == ["spectral"]
        for kind, x in images(shape):
            assert_follows_the_rule(stack(x), x, kernel, kind, tolerance, boundary="wrap")


@pytest.mark.parametrize("taps", [np.hanning(333), _rng.integers(-2, 3, 250).astype(float)], ids=["bell", "whole"])
def test_transforms_of_signals(taps):
    stack = build([conv(taps, mode="same")], np.empty((1, 5000, 2)))
    assert list(stack.lowerings(1).values()) == ["spectral"]
    for kind, x in images((1, 100, 100, 1)):
        x = x.reshape(1, 1, -1, 2)  # To SciPy it is an image of one row.
        assert_follows_the_rule(stack(x[0])[None], x, taps[None], kind, 1e-4)


@pytest.mark.parametrize("side", [13, 31])
def test_a_disk_counts_the_cells_of_a_mask_exactly(side):
    mask = as_batch(draw_data("blank background", (1, 40, 40, 1)).repeat(6, 1).repeat(8, 2) > 0)
    np.testing.assert_array_equal(compute([conv(disk(side), mode="full")], mask), by_scipy(mask, disk(side), "full"))


def test_the_rounding_of_a_long_direct_sum_does_not_pile_up():
    kernel = np.full((301, 301), 1 / 301**2)
    kernel[0, 0] = 0
    y = compute([conv(kernel)], np.full((302, 302), 0.7), expect="stencil")
    assert_close(y, np.full(y.shape, 0.7 * kernel.sum()), 2e-5)
