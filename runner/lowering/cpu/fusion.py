"""Control over which operations XLA merges into one loop."""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, fused with neither what makes its arguments nor what reads its result.

    `lax.optimization_barrier` cannot do this: the CPU compiler drops it before it fuses.
    """
    return set_xla_metadata(jax.jit(function)(*arguments), inlineable="false")


def differentiated_as(simple: Callable[[Any], Any], fast: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`fast`, which gives way to `simple`, a function with the same values, wherever a derivative is taken."""
    function = jax.custom_jvp(fast)
    function.defjvp(lambda primals, tangents: jax.jvp(simple, primals, tangents))
    return function
