"""Giving kernels derivatives: gradients by other kernels, and everything else by the layers' own definitions.

`jax.custom_vjp` would rule out `jvp`. So the tangent of a kernel is an operation of our own, which is the stock
tangent unless JAX transposes it, as `grad` does, and then becomes the backward kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from runner.layers.base import Array

Function = Callable[..., Any]


def differentiated_as(stock: Function, fast: Function) -> Function:
    """`fast`, with the derivatives of `stock`, which is a JAX function with the same values."""
    function = jax.custom_jvp(fast)
    function.defjvp(lambda primals, tangents: jax.jvp(stock, primals, tangents))
    return function


def with_gradient(stock: Function, fast: Function, forward: Function, backward: Function) -> Function:
    """`fast`, a function from arrays (or None) to one array, made differentiable in every way. `stock` equals it.

    `forward(*arguments)` gives the output and a tree of arrays to save. `backward(arguments, saved, dy, wanted)` gives
    a cotangent for each argument for which `wanted` is true, and anything for the others.
    """

    def derivative(arguments: Sequence[Any], tangents: Sequence[Any]) -> tuple[Array, Array]:
        wanted = [not (tangent is None or isinstance(tangent, SymbolicZero)) for tangent in tangents]
        y, saved = _saving(stock, forward)(*arguments)
        known, structure = jax.tree.flatten((arguments, saved))
        count = len(known)

        def chosen(values: Sequence[Any]) -> list[Any]:
            return [value for value, is_wanted in zip(values, wanted, strict=True) if is_wanted]

        def of_wanted(arguments: Sequence[Any]) -> Function:
            def function(*varied: Array) -> Array:
                rest = iter(varied)
                return stock(*(next(rest) if flag else fixed for fixed, flag in zip(arguments, wanted, strict=True)))

            return function

        def push(*operands: Array) -> Array:
            arguments, _ = jax.tree.unflatten(structure, operands[:count])
            return jax.jvp(of_wanted(arguments), chosen(arguments), list(operands[count:]))[1]

        def pull(known: Sequence[Array], dy: Array) -> list[Array]:
            def by_stock(arguments: Sequence[Any], saved: Any, dy: Array) -> list[Array]:
                return list(jax.vjp(of_wanted(arguments), *chosen(arguments))[1](dy))

            by_kernels = differentiated_as(by_stock, lambda *given: chosen(backward(*given, wanted)))
            return list(by_kernels(*jax.tree.unflatten(structure, known), dy))

        return y, _tangent.bind(*known, *chosen(tangents), push=push, pull=pull, known=count, aval=jax.typeof(y))

    function = jax.custom_jvp(fast)
    function.defjvp(derivative, symbolic_zeros=True)
    return function


def _saving(stock: Function, forward: Function) -> Function:
    """`forward`, for derivatives of higher order. Those go by `stock`, which reads nothing that is saved."""
    function = jax.custom_jvp(forward)

    @function.defjvp
    def derivative(arguments: Any, tangents: Any) -> Any:
        y, saved = function(*arguments)
        return (y, saved), (jax.jvp(stock, arguments, tangents)[1], zero_from_primal(saved))

    return function


def _push(*operands: Array, push: Function, **_: Any) -> Array:
    return push(*operands)


def _transpose(dy: Array, *operands: Any, pull: Function, known: int, **_: Any) -> list[Any]:
    cotangents = pull(operands[:known], ad.instantiate_zeros(dy))
    pairs = zip(operands[known:], cotangents, strict=True)
    return [None] * known + [cotangent if ad.is_undefined_primal(operand) else None for operand, cotangent in pairs]


def _differentiate(operands: Sequence[Array], tangents: Sequence[Any], push: Function, **_: Any) -> Any:
    return jax.jvp(push, tuple(operands), tuple(map(ad.instantiate_zeros, tangents)))


_tangent = Primitive("kernel_tangent")
_tangent.def_impl(_push)
_tangent.def_abstract_eval(lambda *operands, aval, **_: aval)
mlir.register_lowering(_tangent, mlir.lower_fun(_push, multiple_results=False))
ad.primitive_transposes[_tangent] = _transpose
ad.primitive_jvps[_tangent] = _differentiate
batching.primitive_batchers[_tangent] = lambda operands, axes, push, **_: (jax.vmap(push, tuple(axes))(*operands), 0)
