"""Matrix products in the forms that XLA's fast CPU library takes: it refuses a transposed left side."""

import jax
import jax.numpy as jnp

from runner.layers.base import Array
from runner.layers.window import Window
from runner.lowering.cpu.chunks import stored
from runner.lowering.cpu.direct_conv import padded


def transposed(x: Array) -> Array:
    """The last two axes swapped by XLA's blocked copy, which is several times faster than a swap inside a loop."""
    return stored(stored(x).swapaxes(-1, -2))


@jax.custom_vjp
def product(x: Array, weight: Array) -> Array:
    """[rows, in] by [in, out]."""
    return stored(x @ weight)


def _product_backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, weight = saved
    return jnp.inner(dy, weight), transposed(x) @ dy


product.defvjp(lambda x, weight: (product(x, weight), (x, weight)), _product_backward)


@jax.custom_vjp
def linear(x: Array, weight: Array) -> Array:
    """[rows, in] by [out, in], the order in which dense layers keep their weights."""
    # The library first copies its right side into panels, so that should be the smaller one.
    return stored(jnp.inner(weight, x)).T if len(x) <= 16 else stored(jnp.inner(x, weight))


def _linear_backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, weight = saved
    return dy @ weight, transposed(dy) @ x


linear.defvjp(lambda x, weight: (linear(x, weight), (x, weight)), _linear_backward)


def patch_conv(x: Array, taps: Array, window: Window) -> Array:
    """Correlate [N, H, W, in] with [h, w, in, out] as one product, with a row for each window."""
    patches = jnp.concatenate([seen for _, seen in window.taps(padded(x, window.padding))], axis=3)
    y = product(stored(patches).reshape(-1, patches.shape[3]), taps.reshape(-1, taps.shape[3]))
    return y.reshape(len(x), *window.output, -1)
