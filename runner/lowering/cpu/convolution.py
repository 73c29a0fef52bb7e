"""A convolution and its epilogue as one JAX function: which kernels compute it, and its gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from jax import lax

from runner.layers.base import Array
from runner.lowering.cpu import winograd
from runner.lowering.cpu.columns import Pullback, Totals
from runner.lowering.cpu.derivatives import with_gradient
from runner.lowering.cpu.direct import Direct
from runner.lowering.cpu.epilogue import Epilogue
from runner.lowering.cpu.geometry import Axis, Geometry
from runner.lowering.cpu.processor import Cpu
from runner.lowering.cpu.weight_gradient import weight_gradient


@dataclass(frozen=True)
class Convolution:
    """Its weights are [outputs, inputs / groups, *size], or [inputs, outputs / groups, *size] if it is `transposed`."""

    cpu: Cpu
    geometry: Geometry
    epilogue: Epilogue
    transposed: bool = False
    flipped: bool = False  # The weights' taps are in reverse.
    exact: bool = False  # Whole numbers must give whole numbers.
    weights_change: bool = False  # They are packed in each call.
    keeps_ties: bool = False  # Equal windows must give equal sums.

    @cached_property
    def kernel(self) -> Direct:
        direct = Direct(self.cpu, self.geometry, self.epilogue)
        if self.exact:
            return direct
        return winograd.quickest(direct, weights_change=self.weights_change, keeps_ties=self.keeps_ties)

    def pack(self, weights: Array) -> Any:
        return self.kernel.pack(weights, swapped=self.transposed, flipped=self.flipped)

    def __call__(self, x: Array, packed: Any, bias: Array | None = None, skip: Array | None = None) -> Array:
        return self.kernel(x, packed, bias, skip)[0]

    def stock(self, x: Array, weights: Array) -> Array:
        """The convolution alone, by `lax`."""
        geometry, axes = self.geometry, self.geometry.axes[1:] or (Axis(1, 1),)
        taps = weights.reshape(
            geometry.groups,
            -1,
            geometry.outputs // geometry.groups if self.transposed else geometry.depth,
            geometry.taps,
        )
        taps = taps.swapaxes(1, 2) if self.transposed else taps
        taps = taps[..., ::-1] if self.flipped else taps
        y = lax.conv_general_dilated(
            x.reshape(len(x), *(axis.input for axis in axes), -1),
            taps.reshape(geometry.outputs, geometry.depth, *(axis.size for axis in axes)),
            [axis.step for axis in axes],
            [axis.padding for axis in axes],
            [axis.phases for axis in axes],
            [axis.dilation for axis in axes],
            lax.ConvDimensionNumbers(
                order := (0, len(axes) + 1, *range(1, len(axes) + 1)), tuple(sorted(order)), order
            ),
            geometry.groups,
        )
        return y.reshape(*(axis.output for axis in geometry.axes), -1)

    def differentiable(self, stock: Callable[..., Array]) -> Callable[..., Array]:
        """A function of (x, weights, bias, skip), like `stock`. The epilogue may hold one activation and a max pool."""

        def fast(x: Array, weights: Array, *addends: Array | None) -> Array:
            return self(x, self.pack(weights), *addends)

        def forward(x: Array, weights: Array, *addends: Array | None) -> tuple[Array, Any]:
            y, winners = replace(self.kernel, for_gradient=True)(x, self.pack(weights), *addends)
            return y, (y if self.epilogue.activations else None, winners)

        return with_gradient(stock, fast, forward, self._backward)

    def _backward(self, arguments: Sequence[Any], saved: Any, dy: Array, wanted: Sequence[bool]) -> tuple[Any, ...]:
        (x, weights, *_), (y, winners), (wants_x, wants_weights, wants_bias, _) = arguments, saved, wanted
        dz, bias_gradient = dy, None
        if self.epilogue.activations or wants_bias:
            activation = next(iter(self.epilogue.activations), None)
            pullback = Pullback(self.cpu, dy.shape, activation, int(wants_bias), has_output=y is not None)
            before_activation, sums = pullback(dy, y, None)
            dz = before_activation if activation else dy
            bias_gradient = Totals(self.cpu, dy.shape)(sums) if wants_bias else None
        adjoint = replace(self, geometry=self.geometry.adjoint(), epilogue=Epilogue(), keeps_ties=False)
        adjoint = replace(adjoint, transposed=not self.transposed, flipped=not self.flipped)
        unpooled = dz if winners is None else (dz, winners)
        dx = adjoint(unpooled, adjoint.pack(weights)).reshape(x.shape) if wants_x else None
        if not wants_weights:
            return dx, None, bias_gradient, dz
        if self.transposed:
            gradient = weight_gradient(self.cpu, adjoint.geometry, dz, x, None, adjoint.flipped)
        else:
            gradient = weight_gradient(self.cpu, self.geometry, x, dz, winners, self.flipped)
        return dx, gradient.reshape(weights.shape), bias_gradient, dz
