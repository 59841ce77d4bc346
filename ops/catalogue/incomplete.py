"""The regularised incomplete gamma and beta functions.

JAX's own lack derivatives for their parameters, and lose most digits of float32 when those are large.
These sum the usual series and continued fractions from the far end, to a depth that the parameters decide.
A test of convergence would stop too early for the derivatives where a fraction ends, as at whole parameters.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from samediff.ops.catalogue.binary import Broadcasting, power
from samediff.ops.catalogue.partials import Function, by_partials
from samediff.ops.context import Context
from samediff.ops.operands import FloatOperand

# The work grows with the root of a parameter, and the rounding error with the parameter itself.
_LARGEST = 1e8


def _in_float64(function: Function) -> Function:
    """The logarithms in these functions cancel, by as many digits as the parameters have."""

    def widened(*inputs: Array) -> Array:
        dtype = inputs[0].dtype
        with jax.enable_x64(True):
            precision = -math.log(jnp.finfo(dtype).eps)
            return function(*(value.astype("float64") for value in inputs), precision).astype(dtype)

    return by_partials(widened)


def _from_far_end(step: Callable[[Array, Array], Array], size: Array, precision: float) -> Array:
    """Apply `step(n, rest)` for n = ..., 2, 1, often enough for an error of `exp(-precision)`."""
    largest = jnp.where(size <= _LARGEST, lax.stop_gradient(size), 0).max(initial=0)
    depth = (10 + precision**2 / 12 + jnp.sqrt(3 * precision * largest)).astype("int32")
    result: Array = lax.fori_loop(
        jnp.zeros_like(depth),
        depth,
        lambda done, rest: step((depth - done).astype(size.dtype), rest),
        jnp.ones_like(size),
    )
    return result


def _scaled_power(x: Array, a: Array, log_x: Array, log_scale: Array) -> Array:
    """`x ** a * exp(log_scale)`, also where only the product is in range, and with its slopes at 0."""
    at_zero = power(x, a) * jnp.exp(jnp.minimum(log_scale, 700))
    return jnp.where(x == 0, at_zero, jnp.exp(a * log_x + log_scale))


def _gamma_tail(a: Array, x: Array, precision: float, *, upper: bool) -> Array:
    below = x < a + 1

    def step(n: Array, rest: Array) -> Array:
        """The power series of the lower tail, or Legendre's fraction for the upper one."""
        ratio = jnp.where(below, x * rest, n * (a - n)) / jnp.where(below, a + n, rest)
        return ratio + jnp.where(below, 1, x - a + (2 * n - 1))

    total = _from_far_end(step, a, precision)
    tail = _scaled_power(x, a, jnp.log(x), -x - lax.lgamma(a + 1)) * jnp.where(below, total, a / total)
    tail = jnp.where(x == jnp.inf, 0, tail)
    return jnp.where(below == upper, 1 - tail, tail) * jnp.where((a >= 0) & (a + x > 0), 1, jnp.nan)


_lower_gamma = _in_float64(functools.partial(_gamma_tail, upper=False))
_upper_gamma = _in_float64(functools.partial(_gamma_tail, upper=True))


@_in_float64
def _beta(a: Array, b: Array, x: Array, precision: float) -> Array:
    # The fraction converges quickly only on one side, and I(a, b, x) = 1 - I(b, a, 1 - x) gives the other.
    swap = x > (a + 1) / (a + b + 2)
    a, b, x, log_x, log_rest = (
        jnp.where(swap, second, first)
        for first, second in (
            (a, b),
            (b, a),
            (x, 1 - x),
            (jnp.log(x), jnp.log1p(-x)),
            (jnp.log1p(-x), jnp.log(x)),
        )
    )

    def step(n: Array, rest: Array) -> Array:
        even = n * (b - n) * x / ((a + (2 * n - 1)) * (a + 2 * n))
        lead = jnp.where(n == 1, 1, (a + (n - 1)) / (a + (2 * n - 2)))
        odd = lead * (a + b + (n - 1)) * x / (a + (2 * n - 1))
        return 1 - odd * rest / (rest + even)

    log_scale = b * log_rest + lax.lgamma(a + b) - lax.lgamma(a + 1) - lax.lgamma(b)
    tail = _scaled_power(x, a, log_x, log_scale) / _from_far_end(step, jnp.maximum(a, b), precision)
    return jnp.where(swap, 1 - tail, tail) * jnp.where((a > 0) & (b > 0), 1, jnp.nan)


def _parameter(name: str, value: Array, ctx: Context) -> Array:
    message = f"{name} is {{value}}, and the result is only accurate up to {_LARGEST:g}."
    ctx.check(~(value > _LARGEST), message, value=value)
    return value


class Igamma(Broadcasting):
    """The regularised lower incomplete gamma function: the gamma distribution's probability below `x`.

    It is NaN for a negative `a` or `x`, and an error for `a` above 1e8. Both inputs have gradients.
    """

    a: FloatOperand
    x: FloatOperand

    def forward(self, a: Array, x: Array, *, ctx: Context) -> Array:
        return _lower_gamma(_parameter("a", a, ctx), x)


class Igammac(Igamma):
    """`1 - igamma(a, x)`, accurate for large `x`."""

    def forward(self, a: Array, x: Array, *, ctx: Context) -> Array:
        return _upper_gamma(_parameter("a", a, ctx), x)


class Betainc(Broadcasting):
    """The regularised incomplete beta function: the beta distribution's probability below `x`.

    It is NaN unless `a` and `b` are positive and `x` is from 0 to 1, and an error for `a` or `b` above 1e8.
    All three inputs have gradients.
    """

    a: FloatOperand
    b: FloatOperand
    x: FloatOperand

    def forward(self, a: Array, b: Array, x: Array, *, ctx: Context) -> Array:
        return _beta(_parameter("a", a, ctx), _parameter("b", b, ctx), x)
