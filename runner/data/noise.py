"""`input.noise`: seeded Gaussian noise, in the units that examples have before `mean` and `std`."""

import numpy as np

from runner.config.input import InputSpec


def draw_noise(shape: tuple[int, ...], spec: InputSpec, seed: int, *key: int) -> np.ndarray:
    """To add to transformed examples. It depends on `seed` and `key` alone."""
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
    noise = generator.standard_normal(shape, np.float32)
    noise *= spec.noise / np.array(spec.std or [1], np.float32)
    return noise
