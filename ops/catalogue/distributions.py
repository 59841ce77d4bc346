"""Random draws from continuous distributions.

Each is a smooth function of its parameters and of noise that does not depend on them, which gives the
gradients. The ops draw in every mode.
"""

from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samediff.core.types import DType
from samediff.ops.catalogue.typed import Typed, require_broadcast, sizes_of, widened
from samediff.ops.context import Context
from samediff.ops.operands import DTypeAttribute, FloatOperand, StaticOperand


class Draw(Typed, register=False):
    """Independent draws that fill `shape`. The other inputs are parameters, which broadcast to it."""

    shape: StaticOperand

    def sizes(self, shape: Any, *parameters: Array | None) -> tuple[int, ...]:
        """The shape of the result."""
        sizes = sizes_of(shape)
        for field, parameter in zip(self.input_fields()[1:], parameters, strict=True):
            if parameter is not None:
                require_broadcast(parameter, sizes, field.name)
        return sizes


class ContinuousDraw(Draw, register=False):
    """Draws that have the dtype of their parameters, unless another is given."""

    def forward(self, shape: Any, *parameters: Array, ctx: Context) -> Array:
        dtype = self.float_dtype_or(parameters[0].dtype)
        wide = [widened(parameter, dtype) for parameter in parameters]
        return self.draw(ctx, self.sizes(shape, *parameters), dtype, *wide).astype(dtype)

    def draw(self, ctx: Context, sizes: tuple[int, ...], dtype: DType, *args: Any, **kwargs: Any) -> Array:
        """The draws, from parameters in at least float32. They are rounded to `dtype` afterwards."""
        raise NotImplementedError


def check_sign(ctx: Context, what: str, value: Array, *, zero_allowed: bool) -> None:
    """Check that a parameter is finite and positive, or with `zero_allowed`, not negative."""
    signed, wanted = (value >= 0, "0 or more") if zero_allowed else (value > 0, "above 0")
    ctx.check(
        signed & jnp.isfinite(value), f"{what} must be finite and {wanted}, not {{value}}.", value=value
    )


def _rounded_between(x: Array, low: Array, high: Array, dtype: DType) -> Array:
    """`x` in `dtype`, kept from being rounded to below `low` or up to `high`. Its gradient is unchanged."""
    low, high = lax.stop_gradient((low, high))
    # The barrier stops XLA from dropping a conversion to fewer bits that is undone at once.
    first, last = lax.optimization_barrier((low.astype(dtype), high.astype(dtype)))
    first = jnp.where(first < low, jnp.nextafter(first, np.array(np.inf, dtype)), first)
    last = jnp.where(last >= high, jnp.nextafter(last, np.array(-np.inf, dtype)), last)
    fixed = lax.stop_gradient(x)
    return jnp.maximum(jnp.minimum(fixed.astype(dtype), last), first) + (x - fixed).astype(dtype)


class Uniform(ContinuousDraw):
    """Draws of `shape` that are spread evenly from `low` up to, but never at, `high`.

    The bounds broadcast to `shape` and have gradients. The dtype is by default theirs.
    """

    low: FloatOperand = 0.0
    high: FloatOperand = 1.0
    _: KW_ONLY
    dtype: DTypeAttribute | None = None

    def draw(self, ctx: Context, sizes: tuple[int, ...], dtype: DType, low: Array, high: Array) -> Array:
        valid = (low <= high) & jnp.isfinite(low) & jnp.isfinite(high)
        ctx.check(
            valid, "low and high must be finite and in order, not {low} and {high}.", low=low, high=high
        )
        share = jax.random.uniform(ctx.key, sizes, low.dtype)
        return _rounded_between(low * (1 - share) + high * share, low, high, dtype)


class Normal(ContinuousDraw):
    """Draws of `shape` from the normal distribution.

    `mean` and `stddev` broadcast to `shape` and have gradients. The dtype is by default theirs.
    """

    mean: FloatOperand = 0.0
    stddev: FloatOperand = 1.0
    _: KW_ONLY
    dtype: DTypeAttribute | None = None

    def draw(self, ctx: Context, sizes: tuple[int, ...], dtype: DType, mean: Array, stddev: Array) -> Array:
        check_sign(ctx, "stddev", stddev, zero_allowed=True)
        return mean + stddev * jax.random.normal(ctx.key, sizes, mean.dtype)


class LogNormal(Normal):
    """The exponential of a `normal` draw: `mean` and `stddev` are those of the result's logarithm."""

    def draw(self, ctx: Context, sizes: tuple[int, ...], dtype: DType, mean: Array, stddev: Array) -> Array:
        return jnp.exp(super().draw(ctx, sizes, dtype, mean, stddev))


class NormalTruncated(Normal):
    """As `normal`, within two `stddev` of the mean. The draws' own deviation is about 0.88 of `stddev`."""

    def draw(self, ctx: Context, sizes: tuple[int, ...], dtype: DType, mean: Array, stddev: Array) -> Array:
        check_sign(ctx, "stddev", stddev, zero_allowed=True)
        noise = jax.random.truncated_normal(ctx.key, -2, 2, sizes, mean.dtype)
        return _rounded_between(mean + stddev * noise, mean - 2 * stddev, mean + 2 * stddev, dtype)


class Exponential(ContinuousDraw):
    """Draws of `shape` from the exponential distribution with the mean `1 / rate`.

    `rate` broadcasts to `shape` and has a gradient. The dtype is by default that of `rate`.
    """

    rate: FloatOperand = 1.0
    _: KW_ONLY
    dtype: DTypeAttribute | None = None

    def draw(self, ctx: Context, sizes: tuple[int, ...], dtype: DType, rate: Array) -> Array:
        check_sign(ctx, "rate", rate, zero_allowed=False)
        return jax.random.exponential(ctx.key, sizes, rate.dtype) / rate


class Gamma(ContinuousDraw):
    """Draws of `shape` from the gamma distribution with the mean `concentration / rate`.

    Both broadcast to `shape` and have gradients. The dtype is by default theirs.
    """

    concentration: FloatOperand
    _: KW_ONLY
    rate: FloatOperand = 1.0
    dtype: DTypeAttribute | None = None

    def draw(
        self, ctx: Context, sizes: tuple[int, ...], dtype: DType, concentration: Array, rate: Array
    ) -> Array:
        check_sign(ctx, "concentration", concentration, zero_allowed=False)
        check_sign(ctx, "rate", rate, zero_allowed=False)
        # JAX's sampler rejects draws, so its gradient is not the slope of its values and has no gradient of
        # its own. Here Gamma(a) = Gamma(a + 1) * exp(-Exponential(1) / a) is applied until a is large.
        first, second = jax.random.split(ctx.key)
        waits = jax.random.exponential(first, (*sizes, _GAMMA_STEPS), rate.dtype)
        shrinkage = (waits / (concentration[..., None] + np.arange(_GAMMA_STEPS, dtype=rate.dtype))).sum(-1)
        large = _large_gamma(concentration + _GAMMA_STEPS, jax.random.normal(second, sizes, rate.dtype))
        return large * jnp.exp(-shrinkage) / rate


_GAMMA_STEPS = 12
# The Cornish-Fisher series for the gamma quantile. Row n is the polynomial in z beside a ** (1 - n / 2).
_GAMMA_SERIES = (
    ((1,), 1),
    ((1, 0), 1),
    ((1, 0, -1), 3),
    ((1, 0, -7, 0), 36),
    ((-3, 0, -7, 0, 16), 810),
    ((9, 0, 256, 0, -433, 0), 38880),
    ((12, 0, -243, 0, -923, 0, 1472), 204120),
    ((-3753, 0, -4353, 0, 289517, 0, 289717, 0), 146966400),
)


def _large_gamma(a: Array, z: Array) -> Array:
    """The quantile of Gamma(a) that matches the normal quantile `z`. From a = 12 it is 1e-7 off in rank."""
    total = jnp.zeros_like(z)
    for coefficients, divisor in reversed(_GAMMA_SERIES):
        total = total * lax.rsqrt(a) + jnp.polyval((np.array(coefficients) / divisor).astype(z.dtype), z)
    return a * total
