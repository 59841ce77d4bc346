"""Ops that combine the elements along some axes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeAlias

import jax.numpy as jnp
from jax import Array, lax
from numpy.lib.array_utils import normalize_axis_index

from samediff.core.types import INT64, INTEGERS, DType
from samediff.ops.catalogue import formulas
from samediff.ops.catalogue.formulas import AxisTuple, absolute, as_rows, axes_of, magnitude
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import DTypeAttribute, FloatOperand, NumberOperand, Operand, TotalOperand

Axes: TypeAlias = int | Sequence[int] | None


class Reduction(DifferentialFunction, register=False):
    """Reduces `axis`: one axis, several, or all for None. `keepdims` leaves them with size 1."""

    x: NumberOperand
    axis: Axes = None
    keepdims: bool = False

    accumulates = True

    def forward(self, x: Array) -> Array:
        axes = axes_of(x, self.axis)
        return finished(self.reduced(x, axes), axes, self.keepdims)

    def reduced(self, x: Array, axes: AxisTuple) -> Array:
        """The result with `axes` kept, for a subclass that has no `forward` of its own."""
        raise NotImplementedError


def finished(kept: Array, axes: AxisTuple, keepdims: bool) -> Array:
    """A result that still has its reduced axes, in the shape that was asked for."""
    return kept if keepdims else kept.squeeze(axes)


class FloatReduction(Reduction, register=False):
    """A reduction whose result is a float, also for integers."""

    x: FloatOperand


class Sum(Reduction):
    """The sum over `axis`. Booleans and integers are added in 64 bits."""

    x: TotalOperand

    rearranges = True

    def forward(self, x: Array) -> Array:
        return x.sum(self.axis, keepdims=self.keepdims)


class Prod(Reduction):
    """The product over `axis`. Booleans and integers are multiplied in 64 bits."""

    x: TotalOperand

    def forward(self, x: Array) -> Array:
        return x.prod(self.axis, keepdims=self.keepdims)


class Max(Reduction):
    """The largest element over `axis`. Ties share the gradient equally.

    An integer after `x` is the axis. To compare each element with 0, write `sd.math.max(x, 0)`.
    """

    def forward(self, x: Array) -> Array:
        return x.max(self.axis, keepdims=self.keepdims)


class Min(Reduction):
    """The smallest element over `axis`. Ties share the gradient equally.

    An integer after `x` is the axis. To compare each element with 0, write `sd.math.min(x, 0)`.
    """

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
    """The average over `axis`, which is finite even where the sum would overflow."""

    rearranges = True

    def reduced(self, x: Array, axes: AxisTuple) -> Array:
        return formulas.average(x, axes)


class Variance(FloatReduction):
    """The variance over `axis`, with `n - ddof` as the divisor."""

    ddof: int = 0

    def reduced(self, x: Array, axes: AxisTuple) -> Array:
        return formulas.variance(x, axes, self.ddof)


class StandardDeviation(Variance):
    """The square root of `variance`. Its gradient is 0 where all elements are equal."""

    def reduced(self, x: Array, axes: AxisTuple) -> Array:
        scale = formulas.scale_of(x, axes)
        return formulas.root(super().reduced(x / scale, axes)) * scale


class Norm1(FloatReduction):
    """The sum of absolute values over `axis`. Its slope at an element of 0 is 0."""

    def forward(self, x: Array) -> Array:
        return absolute(x).sum(self.axis, keepdims=self.keepdims)


class Norm2(FloatReduction):
    """The Euclidean length over `axis`. Its gradient at the origin is 0."""

    def reduced(self, x: Array, axes: AxisTuple) -> Array:
        return formulas.length(x, axes)


class SquaredNorm(FloatReduction):
    """The sum of squares over `axis`."""

    def forward(self, x: Array) -> Array:
        return jnp.square(x).sum(self.axis, keepdims=self.keepdims)


class Amax(Reduction):
    """The largest absolute value over `axis`; NumPy's `amax` is `sd.max`. Integers give int64.

    Ties share the gradient equally, and at a result of 0 the gradient is 0.
    """

    x: TotalOperand

    def forward(self, x: Array) -> Array:
        return absolute(x).max(self.axis, keepdims=self.keepdims, initial=None if x.size else 0)


class Amin(Reduction):
    """The smallest absolute value over `axis`; NumPy's `amin` is `sd.min`. Integers give int64.

    Ties share the gradient equally, and at a result of 0 the gradient is 0.
    """

    x: TotalOperand

    def forward(self, x: Array) -> Array:
        return absolute(x).min(self.axis, keepdims=self.keepdims)


class Amean(FloatReduction):
    """The average absolute value over `axis`. Its slope at an element of 0 is 0."""

    def reduced(self, x: Array, axes: AxisTuple) -> Array:
        return formulas.average(absolute(x), axes)


class Logsumexp(FloatReduction):
    """`log(sum(exp(x)))` over `axis`, without overflow. If all are -inf, it is -inf with the gradient 0."""

    def reduced(self, x: Array, axes: AxisTuple) -> Array:
        return jnp.add(*formulas.log_of_total(x, axes))


class Argmax(DifferentialFunction):
    """The position of the first largest element along `axis`.

    Several axes, or all for None, count as one flattened axis.
    """

    x: NumberOperand
    axis: Axes = None
    keepdims: bool = False
    dtype: DTypeAttribute = dataclasses.field(default=INT64, kw_only=True)

    def forward(self, x: Array, *, ctx: Context) -> Array:
        axes = axes_of(x, self.axis)
        # One axis is searched where it lies, which saves a transposed copy.
        found = self.position(x, axes[0]) if len(axes) == 1 else self.position(as_rows(x, axes), -1)
        return tally(jnp.expand_dims(found, axes if self.keepdims else ()), self.dtype, ctx)

    def position(self, x: Array, axis: int) -> Array:
        """The search along one axis."""
        return jnp.argmax(x, axis)


def tally(found: Array, dtype: DType, ctx: Context) -> Array:
    """Positions or counts in the dtype that was asked for, which must hold them."""
    if dtype in INTEGERS and dtype.itemsize < 4:
        ctx.check(found <= jnp.iinfo(dtype).max, f"The result {{value}} does not fit {dtype}.", value=found)
    return found.astype(dtype)


class Argmin(Argmax):
    """The position of the first smallest element along `axis`, with the options of `argmax`."""

    def position(self, x: Array, axis: int) -> Array:
        return jnp.argmin(x, axis)


class Iamax(Argmax):
    """The position of the first largest absolute value along `axis`, with the options of `sd.argmax`."""

    def position(self, x: Array, axis: int) -> Array:
        return jnp.argmax(magnitude(x), axis)


class Iamin(Argmax):
    """The position of the first smallest absolute value along `axis`, with the options of `sd.argmax`."""

    def position(self, x: Array, axis: int) -> Array:
        return jnp.argmin(magnitude(x), axis)


class Cumulative(DifferentialFunction, register=False):
    """A running total along `axis`, or along the flattened array for None."""

    x: TotalOperand
    axis: int | None = None
    _: dataclasses.KW_ONLY
    exclusive: bool = False
    reverse: bool = False

    accumulates = True
    neutral: ClassVar[int]
    scan: ClassVar[Callable[..., Array]]

    def forward(self, x: Array) -> Array:
        x, axis = (x.ravel(), 0) if self.axis is None else (x, normalize_axis_index(self.axis, x.ndim))
        if self.exclusive and x.size:
            # Undoing each element's own share afterwards would cancel, or divide by zero.
            shift = (-1, 1, 0) if self.reverse else (1, -1, 0)
            edges = [shift if other == axis else (0, 0, 0) for other in range(x.ndim)]
            x = lax.pad(x, jnp.array(self.neutral, x.dtype), edges)
        return type(self).scan(x, axis, reverse=self.reverse)


class Cumsum(Cumulative):
    """The running sum along `axis`, or along the flattened array for None.

    `exclusive` leaves each element out of its own sum, so that the first is 0. `reverse` runs from the end.
    """

    rearranges = True
    neutral = 0
    scan = lax.cumsum


class Cumprod(Cumulative):
    """The running product along `axis`, with the options of `cumsum`. An `exclusive` one starts from 1."""

    neutral = 1
    scan = lax.cumprod
