"""A layer's gradients worked by hand. Each cell is a sum of terms: the gradient of an output, times a slope."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from runner.graph.nodes import Node
from runner.graph.wiring import INPUT
from runner.layers import fixed_kernel
from runner.layers.activation import Activation
from runner.layers.base import Arrays, Shape
from runner.layers.conv import Conv
from runner.record.wording import shown
from runner.report.equations import MOST_TERMS, TIMES, Equation, Operand, Place, Working, is_small, product, term
from runner.report.forward_sums import Products, is_worked
from runner.runtime.backward import slopes

Term = tuple[Sequence[Any], list[tuple[str, Place]]]  # Its factors, and the cells that they stand in.
Terms = Mapping[Place, list[Term]]
_MOST_PLANES = 16  # Of a weight.


def gradient_of(name: str) -> str:
    return "gradient of the input" if name == INPUT else f"gradient of {name}'s output"


def planar(values: np.ndarray) -> np.ndarray:
    """A flat output is one row."""
    return values[:, None] if values.ndim == 1 else values


def is_printable(shape: Shape) -> bool:
    return is_small((*shape, 1) if len(shape) == 1 else shape)


def result(title: str, values: np.ndarray, work: Callable[[Place], Working]) -> Operand:
    largest = tuple(map(int, np.unravel_index(np.argmax(np.abs(values)), values.shape)))
    return Operand("d", title, values, "→", work=work, featured=largest)


def summed(title: str, shape: Shape, terms: Terms) -> Operand:
    values = np.zeros(shape)
    for place, found in terms.items():
        values[place] = sum(np.prod(factors) for factors, _ in found)

    def work(place: Place) -> Working:
        found = terms.get(place, [])
        text = " + ".join(product(*factors) for factors, _ in found) or "no output changes with this cell: gradient"
        return Working(text, [cell for _, cells in found for cell in cells])

    return result(title, values, work)


def layer_equations(
    node: Node, inputs: Sequence[np.ndarray], weights: Arrays, of_output: np.ndarray, titles: Sequence[str]
) -> tuple[list[Equation], list[Equation]]:
    """For the layer's weights, and for each of its inputs. `titles` say what the inputs' gradients are called."""
    upstream = Operand("g", gradient_of(node.name), planar(of_output))
    if isinstance(node.layer, Conv) and is_worked(node):
        of_input, *of_weights = _convolution(node, node.layer, inputs[0], weights, upstream, titles[0])
        return [Equation(node.name, "to its weights", each) for each in of_weights], [_back(node, of_input)]
    by_input, by_weight = slopes(node, inputs, weights)
    if max(map(np.count_nonzero, [*by_input, *by_weight.values()])) > MOST_TERMS:
        return [], []
    of_weights = [
        [upstream, _chained(f"gradient of {node.name}.{key}", cells, upstream, slope)]
        for key, slope in by_weight.items()
        if (cells := _weight_cells(weights[key].shape)).shape[-1] <= _MOST_PLANES and is_small((*cells.shape[:-1], 1))
    ]
    of_inputs = [_to_input(node, *each, upstream) for each in zip(titles, map(planar, inputs), by_input, strict=True)]
    return [Equation(node.name, "to its weights", each) for each in of_weights], [_back(node, x) for x in of_inputs]


def _back(node: Node, operands: list[Operand]) -> Equation:
    return Equation(node.name, f"back through {node.layer.describe() or node.type}", operands)


def _weight_cells(shape: Shape) -> np.ndarray:
    """Each value's flat index, laid out as it is printed: a row, a matrix, or a plane for each kernel."""
    cells = np.arange(np.prod(shape, dtype=int)).reshape(shape or 1)
    return cells[..., None] if cells.ndim <= 2 else np.moveaxis(cells.reshape(-1, *shape[2:]), 0, -1)


def _chained(title: str, cells: np.ndarray, upstream: Operand, slope: np.ndarray) -> Operand:
    """`slope` is [outputs, cells]."""
    outputs = list(np.ndindex(upstream.values.shape))
    terms: Terms = {
        place: [
            ((upstream.values[outputs[output]], slope[output, cell]), [("g", outputs[output])])
            for output in np.flatnonzero(slope[:, cell])
        ]
        for place, cell in np.ndenumerate(cells)
    }
    return summed(title, cells.shape, terms)


def _to_input(node: Node, title: str, x: np.ndarray, slope: np.ndarray, upstream: Operand) -> list[Operand]:
    cells, layer = np.arange(x.size).reshape(x.shape), node.layer
    chained = _chained(title, cells, upstream, slope)
    if node.weights or node.sources[1:]:
        return [upstream, chained]

    def work(place: Place) -> Working:
        assert chained.work
        text, sources = chained.work(place)
        if isinstance(layer, Activation):
            g, own = upstream.values[place], slope[cells[place], cells[place]]
            text = f"{term(g)}{TIMES}{layer.fn}\N{PRIME}({shown(float(x[place]))}) = {product(g, own)}"
            sources = [("g", place)]
        return Working(text, [*sources, ("x", place)])

    return [upstream, Operand("x", "its input was", x, "at"), replace(chained, work=work)]


def _convolution(
    node: Node, layer: Conv, x: np.ndarray, weights: Arrays, upstream: Operand, title: str
) -> Iterator[list[Operand]]:
    """The forward pass's own products, gathered by input cell and by kernel cell."""
    products, places = Products(layer, x, weights), list(np.ndindex(x.shape))
    padded, kernels = products.input, products.kernels
    # Padding that copies a cell passes its gradient on to that cell. Cells are counted from 1, and other padding is 0.
    counted = np.arange(1, x.size + 1).reshape(1, *x.shape)
    origins = layer.model_copy(update={"fill": 0}).pad(counted, products.window.padding)[0]
    by_cell, by_tap, by_filter = (defaultdict[Place, list[Term]](list) for _ in range(3))
    for place, g in np.ndenumerate(upstream.values):
        by_filter[place[-1], 0].append(([g], [("g", place)]))
        for cell, tap in products.at(place):
            by_tap[tap].append(([g, padded.values[cell]], [("g", place), ("x", cell)]))
            if origins[cell]:
                by_cell[places[origins[cell] - 1]].append(([g, kernels.values[tap]], [("g", place), ("k", tap)]))
    yield [upstream, replace(kernels, sign=TIMES), summed(title, x.shape, by_cell)]
    of_kernels = summed(f"gradient of {node.name}'s kernel, as laid over the input", kernels.values.shape, by_tap)
    yield [upstream, replace(padded, sign=TIMES), of_kernels, *_turned(node, layer, of_kernels)]
    if layer.bias:
        yield [upstream, summed(f"gradient of {node.name}.bias", (node.output_shape[-1], 1), by_filter)]


def _turned(node: Node, layer: Conv, of_kernels: Operand) -> Iterator[Operand]:
    if layer.flip and not any(map(fixed_kernel.name_of, fixed_kernel.entries(layer.kernel))):
        values = np.flip(of_kernels.values, tuple(range(len(layer.stride))))
        yield Operand("w", f"gradient of {node.name}'s kernel, turned back as it is written", values, "↻")
