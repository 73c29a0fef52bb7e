"""The time under which the direct method cannot go on this machine."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import runner
from benchmarks.case import Case
from benchmarks.worker import median_seconds

_TRAFFIC = 2 ** np.arange(18, 29, 2)  # Bytes read and written, from inside the caches to far past them.


@dataclass(frozen=True)
class Limit:
    flops_per_second: float  # Of a float32 matrix product. float64 gets half.
    bytes_per_second: list[float]  # Of a scaled copy, for each of _TRAFFIC.

    def seconds(self, case: Case) -> float:
        bandwidth = np.interp(np.log(case.traffic), np.log(_TRAFFIC), self.bytes_per_second)
        computing = case.flops / self.flops_per_second * np.dtype(case.dtype).itemsize / 4
        return max(computing, case.traffic / bandwidth)

    def __str__(self) -> str:
        cached, uncached = max(self.bytes_per_second) / 1e9, self.bytes_per_second[-1] / 1e9
        product = self.flops_per_second / 1e9
        return f"matrix product {product:.0f} GFLOP/s, copy {cached:.0f} GB/s in cache and {uncached:.0f} past it"


def find_limit(precision: str) -> Limit:
    """Run it in a worker, since it starts JAX."""
    runner.setup_jax()
    import jax

    def best_seconds(function: Callable[..., Any], *arguments: Any) -> float:
        return min(median_seconds(lambda: function(*arguments).block_until_ready(), 0.04) for _ in range(4))

    side = 1024 if jax.default_backend() == "cpu" else 8192
    square = jax.device_put(np.ones((side, side), np.float32))
    matmul = partial(jax.numpy.matmul, precision="highest" if precision == "highest" else "default")
    product = 2 * side**3 / best_seconds(jax.jit(matmul), square, square)
    double = jax.jit(lambda x, spent: 2 * x, donate_argnums=1, keep_unused=True)

    def copy_speed(traffic: int) -> float:
        x, *outputs = (jax.device_put(np.ones(traffic // 8, np.float32)) for _ in range(2))

        def again() -> jax.Array:
            outputs[0] = double(x, outputs[0])
            return outputs[0]

        return traffic / best_seconds(again)

    return Limit(product, [copy_speed(int(traffic)) for traffic in _TRAFFIC])
