"""Short ways to write and run stacks of fixed kernels."""

import numpy as np
from scipy import signal

import runner
from runner.graph.expansion import expand
from runner.graph.nodes import infer_shapes, reference_outputs

BOUNDARIES = ("zero", "constant", "symmetric", "reflect", "wrap", "edge")
# Kernel sizes that lead to each lowering: odd, even and not square.
SIZES = {
    "stencil": [(3, 3), (2, 4), (13, 1)],
    "separable": [(7, 7), (4, 10), (25, 3)],
    "spectral": [(27, 27), (34, 20), (25, 42)],
}


def conv(kernel, **settings):
    return {"type": "conv", "kernel": kernel, **settings}


def activation(fn, **settings):
    return {"type": "activation", "fn": fn, **({"min": -0.25, "max": 0.5} if fn == "clip" else {}), **settings}


def pool(kind="max", **settings):
    return {"type": "pool", "kind": kind, **settings}


def channel_pool(kind, **settings):
    return {"type": "channel_pool", "kind": kind, **settings}


def with_fill(boundary):
    return {"boundary": boundary, "fill": 1.5 * (boundary == "constant")}


def kernel_for(form, rng, turn=0):
    height, width = SIZES[form][turn % 3]
    if form == "separable":
        return np.outer(rng.standard_normal(height), rng.standard_normal(width))
    return rng.standard_normal((height, width))


def as_batch(values):
    """A row or a matrix as one grey image."""
    values = np.asarray(values)
    return values if values.ndim >= 3 else np.atleast_2d(values)[None, :, :, None]


def build(layers, x, **compute):
    return runner.build(layers, x.shape, cache=False, **compute)


def compute(layers, values, *, expect=None, **settings):
    """`expect` is the lowering that the first layer must get."""
    x = as_batch(values)
    stack = build(layers, x, **settings)
    if expect:
        assert next(iter(stack.lowerings(len(x)).values())) == expect
    return np.asarray(stack(x))


def reference(layers, values):
    x = as_batch(values)
    *_, (_, y) = reference_outputs(infer_shapes(expand(layers).links, x.shape[1:]), {}, x)
    return y


def by_scipy(x, kernel, mode="valid", boundary="zero", fill=0.0, flip=True):
    """Each channel through SciPy. It lacks two boundaries, for which the image is first padded generously."""
    function = signal.convolve2d if flip else signal.correlate2d

    def on_plane(plane):
        if mode == "valid" or boundary not in ("reflect", "edge"):
            name = {"symmetric": "symm", "wrap": "wrap"}.get(boundary, "fill")
            return function(plane, kernel, mode, name, fill)
        height, width = kernel.shape
        padded = np.pad(plane, ((height, height), (width, width)), boundary)
        return function(padded, kernel, mode)[height:-height, width:-width]

    return np.stack([np.dstack([on_plane(plane) for plane in np.moveaxis(image, -1, 0)]) for image in x.astype(float)])


def assert_close(found, wanted, tolerance=1e-5):
    """To within a share of the largest finite value, with NaN and infinities in the same places."""
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * np.abs(wanted[np.isfinite(wanted)]).max())
