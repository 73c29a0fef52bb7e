"""`input.noise`: seeded Gaussian noise, in the units that examples have before `mean` and `std`."""

import numpy as np

from runner.config.input import InputSpec


def draw_noise(shape: tuple[int, ...], spec: InputSpec, seed: int, *key: int) -> np.ndarray:
    """To add to transformed examples. It depends on `seed` and `key` alone."""
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
    noise = generator.standard_normal(shape, np.float32)
    noise *= noise_scale(spec)
    return noise


def noise_scale(spec: InputSpec) -> np.ndarray:
    """Its standard deviation in transformed examples: one value, or one for each channel."""
    return spec.noise / np.array(spec.std or [1], np.float32)
