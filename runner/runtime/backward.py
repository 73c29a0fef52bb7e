"""One backward pass through a stack as it infers, which keeps the gradient of every layer's output."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from runner.config.compute import Compute
from runner.errors import RunError
from runner.graph.nodes import Node, declared_weights
from runner.graph.wiring import INPUT
from runner.jax_setup import on_host
from runner.layers.base import Array, Arrays, Scope
from runner.layers.conv import Conv
from runner.layers.kernel_gradient import as_learned, as_written
from runner.runtime.compiler import Compiled, compile_function
from runner.runtime.devices import find_devices
from runner.runtime.execute import Loss


class Pass(NamedTuple):
    value: float  # The sum over the batch of what was differentiated.
    of_outputs: dict[str, np.ndarray]  # By layer, and for INPUT.
    of_weights: dict[str, np.ndarray]  # Under their keys; a fixed kernel's is NAME.kernel.
    outputs: dict[str, np.ndarray]


def has_fixed_kernel(node: Node) -> bool:
    return isinstance(node.layer, Conv) and node.layer.kernel is not None


class Backward:
    """Works by the layers' own definitions, in the storage type. Dropout is off, and batchnorm keeps its statistics.

    With `only`, it gives those layers' outputs along with their gradients, and no others.
    """

    def __init__(
        self, nodes: Sequence[Node], weights: Arrays, compute: Compute, loss: Loss, only: Collection[str] | None = None
    ) -> None:
        self._compute, self._loss, self._only = compute, loss, only
        self._fixed: dict[str, Conv] = {}
        self._nodes, tensors = list(nodes), dict(weights)
        for index, node in enumerate(nodes):
            if only is None and has_fixed_kernel(node):
                self._fixed[node.name] = fixed = cast(Conv, node.layer)
                layer, tensors[f"{node.name}.weight"] = as_learned(fixed, node.input_shape)
                self._nodes[index] = replace(node, layer=layer, weights=layer.weights(node.input_shape))
        self._device = find_devices(compute.device, compute.dtype)[0]
        declared = declared_weights(self._nodes)
        self._params = self._put({key: tensors[key] for key in declared if only is None and declared[key].trainable})
        self._constants = self._put({key: tensors[key] for key in declared if key not in self._params})
        self._compiled: dict[int, Compiled] = {}

    def __call__(self, x: np.ndarray, targets: Any) -> Pass:
        """`targets` is any tree of arrays, for the loss."""
        arguments = (self._params, self._constants, *self._put((x, targets)))
        with self._numerics():
            if len(x) not in self._compiled:
                self._compiled[len(x)] = self._compile(arguments)
            value, of_outputs, of_weights, outputs = jax.device_get(self._compiled[len(x)].call(*arguments))
        for name, layer in self._fixed.items():
            of_weights[f"{name}.kernel"] = as_written(layer, of_weights.pop(f"{name}.weight"))
        return Pass(float(value), of_outputs, of_weights, outputs)

    def _numerics(self) -> Any:
        return jax.enable_x64(self._compute.dtype == "float64")

    def _put(self, tree: Any) -> Any:
        def typed(value: np.ndarray) -> np.ndarray:
            return value.astype(self._compute.storage_dtype, copy=False) if value.dtype.kind == "f" else value

        with self._numerics():
            return jax.device_put(jax.tree.map(lambda value: typed(np.asarray(value)), tree), self._device)

    def _compile(self, arguments: Sequence[Any]) -> Compiled:
        try:
            return compile_function(self._differentiate, *arguments, compute=self._compute)
        except (ValueError, TypeError, NotImplementedError) as error:  # A user's layer need not have a derivative.
            raise RunError(f"JAX cannot differentiate the stack: {str(error).splitlines()[0]}") from error

    def _differentiate(self, params: Arrays, constants: Arrays, x: Array, targets: Any) -> Any:
        precision = lax.Precision(self._compute.matmul_precision)
        shapes = {INPUT: x.shape[1:]} | {node.name: node.output_shape for node in self._nodes}
        # The gradient of an output is that of a zero which is added to it.
        zeros = {name: jnp.zeros((len(x), *shapes[name]), x.dtype) for name in self._only or shapes}

        def total(zeros: Arrays, params: Arrays) -> tuple[Array, Arrays]:
            outputs, tensors = {INPUT: x + zeros.get(INPUT, 0)}, {**params, **constants}
            for node in self._nodes:
                y = node.layer.apply(node.input_from(outputs), Scope(node.own(tensors), precision))
                outputs[node.name] = y.astype(x.dtype) + zeros.get(node.name, 0)
            losses = self._loss(outputs[self._nodes[-1].name], targets)
            return losses.sum(), {name: outputs[name] for name in self._only or ()}

        (value, outputs), gradients = jax.value_and_grad(total, (0, 1), has_aux=True)(zeros, params)
        return value, *gradients, outputs


def slopes(node: Node, inputs: Sequence[np.ndarray], weights: Arrays) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """A small layer's Jacobians at one example, as [outputs, cells]: for each input, and for each trainable weight."""

    def output(inputs: Sequence[Array], params: Arrays) -> Array:
        x = tuple(each[None] for each in inputs)
        return node.layer.apply(x if x[1:] else x[0], Scope({**weights, **params})).ravel()

    params = {key: weights[key] for key, weight in node.weights.items() if weight.trainable}
    with jax.enable_x64(True), on_host():
        point = jax.tree.map(lambda value: np.asarray(value, np.float64), (list(inputs), params))
        found = jax.jit(jax.jacrev(output, (0, 1)))(*point)
    by_input, by_weight = jax.tree.map(lambda slope: np.asarray(slope).reshape(len(slope), -1), found)
    return by_input, by_weight
