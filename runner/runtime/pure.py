"""Inference as a function that callers may transform."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax.custom_derivatives import custom_vjp_primal_tree_values

from runner.graph.nodes import Node
from runner.layers.base import Array
from runner.lowering.plan import plan
from runner.lowering.step import Tensors
from runner.lowering.target import Target
from runner.runtime.execute import infer, pack


def _planned(nodes: Sequence[Node], target: Target, tensors: Tensors, x: Array) -> Array:
    steps = plan(nodes, target)
    return infer(steps, target, pack(steps, tensors), x)


def pure_inference(nodes: Sequence[Node], target: Target, tensors: Tensors, x: Array) -> Array:
    """A gradient to the input shows which cell won a tie and how far a NaN reached, so it gets direct forms."""
    if not any(node.params for node in nodes):
        return _planned(nodes, target, tensors, x)

    def forward(tensors: Any, x: Any) -> tuple[Array, Any]:
        function = partial(_planned, nodes, replace(target, gradient=True, direct=x.perturbed))
        return jax.vjp(function, *custom_vjp_primal_tree_values((tensors, x)))

    function = jax.custom_vjp(partial(_planned, nodes, replace(target, gradient=True)))
    function.defvjp(forward, lambda pull_back, dy: pull_back(dy), symbolic_zeros=True)
    return function(tensors, x)
