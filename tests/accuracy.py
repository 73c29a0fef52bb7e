"""The accuracy rule for convolutions, and the kinds of data that try it."""

import numpy as np

TOLERANCE = 1e-4


def assert_accurate(found, expected, scale, tolerance=TOLERANCE):
    """Cell by cell. `expected` is worked out in float64, and `scale` is the same sum over magnitudes."""
    found, is_nan = np.asarray(found, np.float64), np.isnan(expected)
    assert found.shape == expected.shape
    np.testing.assert_array_equal(np.isnan(found), is_nan, "NaN is not in just the cells that read it")
    with np.errstate(invalid="ignore"):
        is_wrong = ~is_nan & (found != expected) & ~(np.abs(found - expected) <= tolerance * scale)
    assert not is_wrong.any(), (
        f"{is_wrong.sum()} cells are off, such as {np.argwhere(is_wrong)[0]}: {found[is_wrong][0]} for "
        f"{expected[is_wrong][0]}, where the magnitudes add up to {np.broadcast_to(scale, found.shape)[is_wrong][0]}"
    )


def _patches(rng, shape, share):
    """True in blocks of a few cells a side, the same for every channel."""
    sides = rng.integers(3, 8, len(shape) - 2)
    mask = rng.random((shape[0], *(-(-n // side) for n, side in zip(shape[1:-1], sides, strict=True)))) < share
    for axis, side in enumerate(sides, 1):
        mask = mask.repeat(side, axis).take(range(shape[axis]), axis)
    return mask[..., None]


def _with_one(rng, shape, value):
    x = rng.random(shape)
    x[tuple(rng.integers(shape))] = value
    return x


# Each takes a NumPy generator and a shape of [batch, ..., channels].
DATA = {
    "noise": lambda rng, shape: rng.standard_normal(shape),
    "blank background": lambda rng, shape: np.where(_patches(rng, shape, 0.6), 0, rng.random(shape)),
    "flat background": lambda rng, shape: np.where(_patches(rng, shape, 0.6), 0.7, rng.random(shape)),
    "no-data 1e20": lambda rng, shape: np.where(_patches(rng, shape, 0.58), 1e20, rng.random(shape)),
    "no-data -9999": lambda rng, shape: np.where(_patches(rng, shape, 0.58), -9999, rng.random(shape)),
    "whole numbers": lambda rng, shape: rng.integers(0, 4, shape) * (rng.random(shape) < 0.3),
    "one bright star": lambda rng, shape: _with_one(rng, shape, 1e6),
    "nan": lambda rng, shape: _with_one(rng, shape, np.nan),
}


def draw_data(kind, shape, seed=0):
    return DATA[kind](np.random.default_rng(seed), tuple(shape)).astype(np.float32)
