"""Gradients of any order for elementwise functions that JAX can only differentiate forwards."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

Function: TypeAlias = Callable[..., Array]


def by_partials(function: Function) -> Function:
    """An elementwise `function` of floats, differentiated by one forward pass for each input.

    It may then loop as often as its data asks, and what a `where` in it leaves out cannot make a NaN.
    """
    wrapped = jax.custom_jvp(function)

    def rule(inputs: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
        out = wrapped(*inputs)
        changes = [
            tangent * by_partials(_partial(function, position))(*inputs)
            for position, tangent in enumerate(tangents)
            if not isinstance(tangent, SymbolicZero)
        ]
        return out, sum(changes, jnp.zeros_like(out))

    wrapped.defjvp(rule, symbolic_zeros=True)
    return lambda *inputs: wrapped(*jnp.broadcast_arrays(*inputs))


def _partial(function: Function, position: int) -> Function:
    def derivative(*inputs: Array) -> Array:
        def varied(value: Array) -> Array:
            return function(*inputs[:position], value, *inputs[position + 1 :])

        slope: Array = jax.jvp(varied, [inputs[position]], [jnp.ones_like(inputs[position])])[1]
        return slope

    return derivative
