"""Distances and similarities between vectors."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from samediff.core.errors import ArgumentError, ShapeError
from samediff.ops.catalogue.conditions import share_of
from samediff.ops.catalogue.formulas import AxisTuple, absolute, as_rows, axes_of, direction, length
from samediff.ops.catalogue.reductions import Axes, finished
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import ComparedOperand, FloatOperand, TotalOperand


class Distance(DifferentialFunction, register=False):
    """Compares the vectors that `x` and `y` hold along `axis`."""

    x: FloatOperand
    y: FloatOperand
    axis: Axes = None
    keepdims: bool = False
    all_pairs: bool = dataclasses.field(default=False, kw_only=True)

    accumulates = True

    def forward(self, x: Array, y: Array, *, ctx: Context) -> Array:
        if self.all_pairs:
            if self.axis is None or self.keepdims:
                raise ArgumentError(
                    "all_pairs needs the axis of the vectors, as in axis=-1, and no keepdims."
                )
            _require_matching(x, axes_of(x, self.axis), y, axes_of(y, self.axis))
            x, y = (as_rows(side, axes_of(side, self.axis)) for side in (x, y))
            return self.pairs(x, y, ctx)
        x, y = (jnp.array(side, ndmin=max(x.ndim, y.ndim)) for side in (x, y))
        axes = axes_of(x, self.axis)
        _require_matching(x, axes, y, axes)
        return finished(self.measure(x, y, axes, ctx), axes, self.keepdims)

    def pairs(self, x: Array, y: Array, ctx: Context) -> Array:
        """The result for every vector of `x` with every vector of `y`, both along their last axes."""
        x = jnp.expand_dims(x, range(x.ndim - 1, x.ndim + y.ndim - 2))
        axes = (x.ndim - 1,)
        return finished(self.measure(x, jnp.array(y, ndmin=x.ndim), axes, ctx), axes, False)

    def measure(self, x: Array, y: Array, axes: AxisTuple, ctx: Context) -> Array:
        """The result with `axes` kept, for arrays of one rank whose other axes broadcast."""
        raise NotImplementedError


def _require_matching(x: Array, x_axes: AxisTuple, y: Array, y_axes: AxisTuple) -> None:
    x_sizes, y_sizes = [x.shape[axis] for axis in x_axes], [y.shape[axis] for axis in y_axes]
    if x_sizes != y_sizes:
        raise ShapeError(
            f"The vectors have the sizes {x_sizes} in x and {y_sizes} in y. They never broadcast; "
            "say which axes hold them with axis=."
        )


class EuclideanDistance(Distance):
    """The length of `x - y` over `axis`: one axis, several, or all for None. Its gradient at 0 is 0.

    The sizes on `axis` must be equal, and the other axes broadcast. With `all_pairs`, every vector of `x`
    meets every vector of `y`: [n, d] and [m, d] give [n, m] for `axis=-1`.
    """

    def measure(self, x: Array, y: Array, axes: AxisTuple, ctx: Context) -> Array:
        return length(x - y, axes)


class ManhattanDistance(Distance):
    """`sum(abs(x - y))`, with the options of `euclidean_distance`. Equal elements have the slope 0."""

    def measure(self, x: Array, y: Array, axes: AxisTuple, ctx: Context) -> Array:
        return absolute(x - y).sum(axes, keepdims=True)


class Dot(Distance):
    """`sum(x * y)`, with the options of `sd.math.euclidean_distance`. NumPy's `dot` is `mmul`."""

    x: TotalOperand
    y: TotalOperand

    def measure(self, x: Array, y: Array, axes: AxisTuple, ctx: Context) -> Array:
        if self.all_pairs:  # a matrix product never holds all the terms at once
            return jnp.einsum("...k,...k->...", x, y)[..., None]
        return (x * y).sum(axes, keepdims=True)


class CosineSimilarity(Dot):
    """The cosine of the angle between `x` and `y`, with the options of `euclidean_distance`.

    If either vector is zero, it is 0 with the gradient 0.
    """

    x: FloatOperand
    y: FloatOperand

    def measure(self, x: Array, y: Array, axes: AxisTuple, ctx: Context) -> Array:
        cosine = super().measure(direction(x, axes), direction(y, axes), axes, ctx)
        # Rounding can pass 1, where `acos` is NaN. Taking off the excess keeps the curvature there.
        return cosine - lax.stop_gradient(cosine - jnp.clip(cosine, -1, 1))


class CosineDistance(CosineSimilarity):
    """`1 - cosine_similarity(x, y)`, with the same options."""

    def measure(self, x: Array, y: Array, axes: AxisTuple, ctx: Context) -> Array:
        return 1 - super().measure(x, y, axes, ctx)


class HammingDistance(Distance):
    """The share of positions at which `x` and `y` differ, with the options of `euclidean_distance`."""

    x: ComparedOperand
    y: ComparedOperand

    def measure(self, x: Array, y: Array, axes: AxisTuple, ctx: Context) -> Array:
        return share_of(x != y, axes, x)


class JaccardDistance(Distance):
    """`1 - sum(min(x, y)) / sum(max(x, y))`, with the options of `euclidean_distance`.

    It is meant for elements that are not negative. Two zero vectors have the distance 0 and the gradient 0.
    Equal elements share the gradients of `min` and `max`.
    """

    def measure(self, x: Array, y: Array, axes: AxisTuple, ctx: Context) -> Array:
        apart, union = (part.sum(axes, keepdims=True) for part in (absolute(x - y), jnp.maximum(x, y)))
        return apart / jnp.where((apart == 0) & (union == 0), 1, union)
