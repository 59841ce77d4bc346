"""Special functions: the error, gamma and zeta functions, and careful forms of logarithms."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from samediff.core.errors import DTypeError
from samediff.core.types import INTEGERS
from samediff.ops.catalogue.binary import Broadcasting, FloatBinary
from samediff.ops.catalogue.partials import by_partials
from samediff.ops.catalogue.unary import FloatUnary
from samediff.ops.context import Context
from samediff.ops.operands import FloatOperand, Operand

# The Bernoulli numbers B2, B4, ..., and the terms of a zeta sum that are added before they take over.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_DIRECT_TERMS = 10


class Logaddexp(FloatBinary):
    """`log(exp(x) + exp(y))`, without overflow. If both are -inf, it is -inf with the gradient 0."""

    forward = staticmethod(jnp.logaddexp)

    def gradient(self, grad: Array, out: Array, x: Array, y: Array) -> tuple[Array, Array]:
        # JAX's `exp(x - out)` loses the digits that rounding took from a large result.
        lead = jnp.where(jnp.isinf(x) & (x == y), 0, x - y)
        grad = jnp.where(out == -jnp.inf, 0, grad)
        return grad * jax.nn.sigmoid(lead), grad * jax.nn.sigmoid(-lead)


def xlogy(x: Array, y: Array) -> Array:
    """`x * log(y)`, with 0 for `0 * log(0)`."""
    return x * jnp.log(jnp.where((x == 0) & ((y <= 0) | (y == jnp.inf)), 1, y))


class Xlogy(FloatBinary):
    """`x * log(y)`, but 0 where `x` is 0, unless `y` is NaN. Where both are 0, the gradient is 0."""

    forward = staticmethod(xlogy)


class Erf(FloatUnary):
    """The error function."""

    forward = staticmethod(lax.erf)


class Erfc(FloatUnary):
    """`1 - erf(x)`, accurate for large `x`."""

    forward = staticmethod(lax.erfc)


class Erfinv(FloatUnary):
    """The inverse of `erf`, for `x` from -1 to 1."""

    forward = staticmethod(lax.erf_inv)


def _zeta_sum(x: Array, q: Array) -> Array:
    """The Hurwitz zeta function for positive `q`, by the Euler-Maclaurin formula."""
    head = ((q[..., None] + jnp.arange(_DIRECT_TERMS, dtype=q.dtype)) ** -x[..., None]).sum(-1)
    start = q + _DIRECT_TERMS
    order = jnp.minimum(x, 6 * start)  # past this the corrections diverge, but the whole tail is negligible
    corrections, term = jnp.zeros_like(x), order / start / 2
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        corrections += bernoulli * term
        term *= (order + (2 * k - 1)) / start * (order + 2 * k) / start / ((2 * k + 1) * (2 * k + 2))
    tail = start ** (1 - x) * (1 / (x - 1) + (0.5 + corrections) / start)
    return head + tail


@by_partials
def _zeta(x: Array, q: Array) -> Array:
    """XLA's own has no derivative for `x`, and is wrong for `q` below about -9."""
    # The terms below 0 mirror those from `ceil(q) - q` to `-q`.
    starts = jnp.stack([jnp.where(q > 0, q, q - jnp.floor(q)), jnp.ceil(q) - q, 1 - q])
    above, mirrored, beyond = _zeta_sum(x[None], starts)
    out = jnp.where(q > 0, above, above + (-1.0) ** x * (mirrored - beyond))
    out = jnp.where(q == jnp.inf, 0, out)
    to_pole = jnp.abs((x - 1) * jnp.where(q > 0, 1, starts[0]))
    return jnp.where(to_pole == 0, 1 / to_pole, out) * jnp.where(x < 1, jnp.nan, 1)


class Zeta(Broadcasting):
    """The sum of `(q + k) ** -x` over k = 0, 1, 2, ...: Hurwitz's zeta function, or for `q=1`, Riemann's.

    It is NaN for `x` below 1. A negative `q` needs a whole `x`, whose own gradient is then NaN.
    """

    x: FloatOperand
    q: FloatOperand = 1

    forward = staticmethod(_zeta)


@jax.custom_jvp
def _digamma(x: Array) -> Array:
    return lax.digamma(x)


_digamma.defjvps(lambda tangent, out, x: tangent * _zeta(jnp.full_like(x, 2), x))


class Lgamma(FloatUnary):
    """The logarithm of the absolute value of `gamma`."""

    def forward(self, x: Array) -> Array:
        return jnp.where((x == 1) | (x == 2), 0, lax.lgamma(x))  # XLA's is a rounding error away from 0

    def gradient(self, grad: Array, out: Array, x: Array) -> Array:
        return grad * _digamma(x)


def _gamma(x: Array) -> Array:
    out = special.gamma(x)
    return jnp.where(x == jnp.floor(x), jnp.round(out), out)


class GammaFunction(FloatUnary):
    """The gamma function: `(x - 1)!` for whole `x`. It is infinite at 0, and NaN at -1, -2 and so on."""

    def forward(self, x: Array) -> Array:
        return _gamma(x)

    def gradient(self, grad: Array, out: Array, x: Array) -> Array:
        return grad * out * _digamma(x)


class Digamma(FloatUnary):
    """The derivative of `lgamma`."""

    def forward(self, x: Array) -> Array:
        return _digamma(x)


class Polygamma(Broadcasting):
    """The `n`-th derivative of `digamma` at `x`. `n` is an integer of at least 0, or an array of them."""

    n: Operand
    x: FloatOperand

    def forward(self, n: Array, x: Array, *, ctx: Context) -> Array:
        if n.dtype not in INTEGERS:
            raise DTypeError(f"The order n comes first and must be an integer, not {n.dtype}.")
        ctx.check(n >= 0, "The order n must be at least 0, but is {n}.", n=n)
        power = jnp.maximum(n, 1).astype(x.dtype) + 1
        factor = jnp.where(n % 2 == 1, 1, -1) * _gamma(power)
        return jnp.where(n == 0, _digamma(x), factor * _zeta(power, x))
