"""The exponential of a matrix, by scaling and squaring."""

import math

import jax.numpy as jnp
from jax import Array, lax

from samediff.ops.catalogue.matrices import MatrixFunction, identity, square
from samediff.ops.context import Context

# By the bytes of a float: the degree of a Padé approximant, and the norm up to which it is exact to rounding.
# JAX's expm lets the norm reach twice that, and loses several digits there.
_APPROXIMANTS = {4: (7, 3.9), 8: (13, 5.3)}
_MAX_SQUARINGS = 32


class Expm(MatrixFunction):
    """The matrix exponential `eye + x + x @ x / 2 + ...` of each matrix of `x` [..., n, n].

    A norm above about 1e10 is an error.
    """

    def forward(self, x: Array, *, ctx: Context) -> Array:
        degree, reach = _APPROXIMANTS[x.dtype.itemsize]
        norm = jnp.abs(lax.stop_gradient(square(x))).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
        halvings = jnp.maximum(jnp.frexp(norm / reach)[1], 0)
        ctx.check(halvings <= _MAX_SQUARINGS, "The norm of the matrix, {norm}, is too large.", norm=norm)

        def step(power: Array, count: Array) -> tuple[Array, None]:
            def squared(power: Array) -> Array:
                return jnp.where(count < halvings, power @ power, power)

            return lax.cond((count < halvings).any(), squared, lambda power: power, power), None

        small = x * jnp.ldexp(jnp.ones_like(norm), -halvings)
        return lax.scan(step, _pade(small, degree), jnp.arange(_MAX_SQUARINGS))[0]


def _pade(x: Array, degree: int) -> Array:
    """The approximant of an odd `degree`. Its numerator is `even + odd`, and its denominator `even - odd`."""
    weights = [math.comb(degree, n) / math.perm(2 * degree, n) for n in range(degree + 1)]
    powers = [identity(x), x @ x]
    while len(powers) <= degree // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(w * power for w, power in zip(weights[n::2], powers, strict=True)) for n in (0, 1))
    odd = x @ odd
    quotient: Array = jnp.linalg.solve(even - odd, even + odd)
    return quotient
