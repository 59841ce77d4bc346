"""Ops that combine the elements along some axes."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from samediff.core.types import INT64
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import DTypeAttribute, FloatOperand, NumberOperand, Operand, TotalOperand

Axes: TypeAlias = int | Sequence[int] | None


class Reduction(DifferentialFunction, register=False):
    """Reduces `axis`: one axis, several, or all for None. `keepdims` leaves them with size 1."""

    x: NumberOperand
    axis: Axes = None
    keepdims: bool = False

    accumulates = True


class FloatReduction(Reduction, register=False):
    """A reduction whose result is a float, also for integers."""

    x: FloatOperand


class Sum(Reduction):
    """The sum over `axis`. Booleans and integers are added in 64 bits."""

    x: TotalOperand

    def forward(self, x: Array) -> Array:
        return x.sum(self.axis, keepdims=self.keepdims)


class Prod(Reduction):
    """The product over `axis`. Booleans and integers are multiplied in 64 bits."""

    x: TotalOperand

    def forward(self, x: Array) -> Array:
        return x.prod(self.axis, keepdims=self.keepdims)


class Max(Reduction):
    """The largest element over `axis`. Ties share the gradient equally."""

    def forward(self, x: Array) -> Array:
        return x.max(self.axis, keepdims=self.keepdims)


class Min(Reduction):
    """The smallest element over `axis`. Ties share the gradient equally."""

    def forward(self, x: Array) -> Array:
        return x.min(self.axis, keepdims=self.keepdims)


class All(Reduction):
    """Whether every element over `axis` is true, or not zero."""

    x: Operand

    def forward(self, x: Array) -> Array:
        return x.all(self.axis, keepdims=self.keepdims)


class Any(Reduction):
    """Whether some element over `axis` is true, or not zero."""

    x: Operand

    def forward(self, x: Array) -> Array:
        return x.any(self.axis, keepdims=self.keepdims)


class Mean(FloatReduction):
    """The average over `axis`."""

    def forward(self, x: Array) -> Array:
        return x.mean(self.axis, keepdims=self.keepdims)


class Variance(FloatReduction):
    """The variance over `axis`, with `n - ddof` as the divisor."""

    ddof: int = 0

    def forward(self, x: Array) -> Array:
        return x.var(self.axis, ddof=self.ddof, keepdims=self.keepdims)


class StandardDeviation(Variance):
    """The square root of `variance`. Its gradient is 0 where all elements are equal."""

    def forward(self, x: Array) -> Array:
        scale = _scale(x, self.axis)
        variance = (x / scale).var(self.axis, ddof=self.ddof, keepdims=True)
        return _finished(self, _root(variance) * scale)


class Norm1(FloatReduction):
    """The sum of absolute values over `axis`."""

    def forward(self, x: Array) -> Array:
        return (x * jnp.sign(x)).sum(self.axis, keepdims=self.keepdims)  # JAX's abs has slope 1 at 0


class Norm2(FloatReduction):
    """The Euclidean length over `axis`. Its gradient at the origin is 0."""

    def forward(self, x: Array) -> Array:
        scale = _scale(x, self.axis)
        return _finished(self, _root(jnp.square(x / scale).sum(self.axis, keepdims=True)) * scale)


class SquaredNorm(FloatReduction):
    """The sum of squares over `axis`."""

    def forward(self, x: Array) -> Array:
        return jnp.square(x).sum(self.axis, keepdims=self.keepdims)


class Logsumexp(FloatReduction):
    """`log(sum(exp(x)))` over `axis`, without overflow."""

    def forward(self, x: Array) -> Array:
        return jax.nn.logsumexp(x, self.axis, keepdims=self.keepdims)


class Argmax(DifferentialFunction):
    """The position of the first largest element along `axis`, or in the flattened array for None."""

    x: NumberOperand
    axis: int | None = None
    keepdims: bool = False
    dtype: DTypeAttribute = dataclasses.field(default=INT64, kw_only=True)

    def forward(self, x: Array) -> Array:
        return jnp.argmax(x, self.axis, keepdims=self.keepdims).astype(self.dtype)


class Argmin(Argmax):
    """The position of the first smallest element along `axis`, or in the flattened array for None."""

    def forward(self, x: Array) -> Array:
        return jnp.argmin(x, self.axis, keepdims=self.keepdims).astype(self.dtype)


class Cumulative(DifferentialFunction, register=False):
    """A running total along `axis`, or along the flattened array for None."""

    x: TotalOperand
    axis: int | None = None

    accumulates = True


class Cumsum(Cumulative):
    """The running sum along `axis`."""

    def forward(self, x: Array) -> Array:
        return jnp.cumsum(x, self.axis)


class Cumprod(Cumulative):
    """The running product along `axis`."""

    def forward(self, x: Array) -> Array:
        return jnp.cumprod(x, self.axis)


def _root(x: Array) -> Array:
    """The square root, with slope 0 at 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def _scale(x: Array, axis: Axes) -> Array:
    """A power of two near the largest element. Dividing by it is exact, and keeps squares in range."""
    largest = jnp.abs(lax.stop_gradient(x)).max(axis, keepdims=True, initial=0)
    limit = jnp.finfo(x.dtype).maxexp - 2
    return jnp.ldexp(jnp.ones_like(largest), jnp.clip(jnp.frexp(largest)[1], -limit, limit))


def _finished(op: Reduction, kept: Array) -> Array:
    return kept if op.keepdims else kept.squeeze(op.axis)
