"""Layers that join the outputs of several others."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from runner.errors import ShapeError, dims
from runner.layers.base import Array, Arrays, Pointwise, Scope, Shape


class Merge(Pointwise):
    """`apply` gets a tuple of batches. One that has channels alone, flat or in a single cell, serves every cell."""

    def output_shape(self, shape: Shape, *others: Shape) -> Shape:
        shapes = (shape, *others)
        grids = {each[:-1] for each in shapes if math.prod(each[:-1]) > 1}
        if len(grids) > 1:
            raise ShapeError(f"{_listed(shapes)} differ in size; use mode: same, or match them with pad or upsample")
        return (*max(grids or (each[:-1] for each in shapes), key=len), self._channels(shapes))

    def _channels(self, shapes: Sequence[Shape]) -> int:
        if len({shape[-1] for shape in shapes}) > 1:
            raise ShapeError(f"{_listed(shapes)} differ in channels; match them with a conv of size 1, or use concat")
        return shapes[0][-1]

    def _join(self, batches: Sequence[Array]) -> Array:
        """Of NumPy or JAX arrays that have one number of axes."""
        raise NotImplementedError

    def apply(self, x: Array, scope: Scope) -> Array:
        ndim = max(batch.ndim for batch in x)
        cell = (1,) * (ndim - 2)
        return self._join([batch if batch.ndim == ndim else batch.reshape(len(batch), *cell, -1) for batch in x])

    def reference(self, x: np.ndarray, weights: Arrays) -> np.ndarray:
        return self.apply(x, Scope({}))

    def flops(self, shape: Shape, *others: Shape) -> int:
        return len(others) * math.prod(self.output_shape(shape, *others))


def _listed(shapes: Sequence[Shape]) -> str:
    return f"its inputs {', '.join(map(dims, shapes[:-1]))} and {dims(shapes[-1])}"


class Add(Merge):
    """The sum of the layers named in `from`."""

    def _join(self, batches: Sequence[Array]) -> Array:
        return reduce(operator.add, batches)


class Multiply(Merge):
    """The product of the layers named in `from`. One with a single channel gates all the channels of the others."""

    def _channels(self, shapes: Sequence[Shape]) -> int:
        return super()._channels([shape for shape in shapes if shape[-1] > 1] or shapes)

    def _join(self, batches: Sequence[Array]) -> Array:
        return reduce(operator.mul, batches)


class Concat(Merge):
    """The channels of the layers named in `from`, in that order."""

    def _channels(self, shapes: Sequence[Shape]) -> int:
        return sum(shape[-1] for shape in shapes)

    def _join(self, batches: Sequence[Array]) -> Array:
        numpy, cells = batches[0].__array_namespace__(), max((batch.shape[:-1] for batch in batches), key=math.prod)
        return numpy.concatenate([numpy.broadcast_to(batch, (*cells, batch.shape[-1])) for batch in batches], axis=-1)

    def flops(self, shape: Shape, *others: Shape) -> int:
        return 0
