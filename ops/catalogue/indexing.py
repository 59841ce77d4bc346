"""Ops that pick elements by position. Every index is range-checked, also in compiled code."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpy.lib.array_utils import normalize_axis_index

from samediff.core.errors import RangeError, ShapeError, require_choice, require_count
from samediff.core.types import FLOAT32, INT32
from samediff.ops.catalogue.typed import scalar
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import DTypeAttribute, IndexOperand, Operand, StaticOperand

# What an item of an `Index` key can be, besides an integer, None and a (start, stop, step) triple.
ELLIPSIS, ARRAY = "...", "array"


def within(indices: Array, size: int, lowest: int = 0) -> Array:
    """Which of `indices` are from `lowest` to below `size`."""
    indices = _full_width(indices)
    return (indices >= lowest) & (indices < size)


def _full_width(indices: Array) -> Array:
    """In fewer than 32 bits, a size that the indices are compared with could wrap around."""
    return indices.astype(INT32) if indices.dtype.itemsize < 4 else indices


def checked_indices(
    indices: Array, size: int, ctx: Context, *, what: str = "index", from_end: bool = False
) -> Array:
    """Check that `indices` are below `size`. With `from_end`, negative ones count back from it."""
    indices = _full_width(indices)
    lowest = -size if from_end and jnp.issubdtype(indices.dtype, jnp.signedinteger) else 0
    message = f"The {what} {{index}} is out of range for size {size}: it must be from {lowest} to {size - 1}."
    ctx.check(within(indices, size, lowest), message, index=indices)
    return indices


class Index(DifferentialFunction):
    """NumPy's `x[key]`, with integers, slices, None, an ellipsis and arrays of integers."""

    x: Operand
    key: StaticOperand
    arrays: Sequence[IndexOperand] = ()

    accumulates = True
    rearranges = True

    def forward(self, x: Array, key: tuple[Any, ...], arrays: Sequence[Array], *, ctx: Context) -> Array:
        return subscripted(x, key, arrays, ctx)


def subscripted(x: Array, key: tuple[Any, ...], arrays: Sequence[Array], ctx: Context) -> Array:
    """`x[key]`, for a key in the form that `Index` takes."""
    used = sum(item not in (None, ELLIPSIS) for item in key)
    if used > x.ndim:
        raise ShapeError(f"There are {used} indices for {x.ndim} axes.")
    items: list[Any] = []
    axis, remaining = 0, iter(arrays)
    for item in key:
        if item == ELLIPSIS:
            items.append(...)
            axis += x.ndim - used
        elif item is None:
            items.append(None)
        else:
            items.append(_one_axis(next(remaining) if item == ARRAY else item, x.shape[axis], ctx))
            axis += 1
    return x[tuple(items)]


def _one_axis(item: Any, size: int, ctx: Context) -> Any:
    if isinstance(item, tuple):
        return slice(*item)
    if isinstance(item, Array):
        return checked_indices(item, size, ctx, from_end=True)
    if not -size <= item < size:
        raise RangeError(f"The index {item} is out of range for size {size}.")
    return item


class Gather(DifferentialFunction):
    """The slices of `x` at `indices` along `axis`, as `numpy.take`. Negative indices count from the end.

    An index out of range is an error. With `mode="clip"` it takes the nearest slice instead, and with "fill"
    it gives `fill_value`; in these two modes every negative index is out of range.
    """

    x: Operand
    indices: IndexOperand
    axis: int = 0
    _: KW_ONLY
    mode: str = "error"
    fill_value: float = 0

    accumulates = True
    rearranges = True

    def forward(self, x: Array, indices: Array, *, ctx: Context) -> Array:
        require_choice("mode", self.mode, ("error", "clip", "fill"))
        axis = normalize_axis_index(self.axis, x.ndim)
        size = x.shape[axis]
        if self.mode == "fill":
            fill_value = scalar(self.fill_value, "fill_value", x.dtype).item()
            past_the_end = jnp.where(within(indices, size), indices.astype(INT32), size)
            return self.take(x, past_the_end, axis, mode="fill", fill_value=fill_value)
        if self.mode == "clip":
            # Before JAX narrows them to 32 bits, which would wrap the largest around.
            indices = jnp.clip(_full_width(indices), 0, max(size - 1, 0))
        else:
            indices = checked_indices(indices, size, ctx, from_end=True)
        return self.take(x, jnp.where(indices < 0, indices + size, indices), axis, mode="clip")

    def take(self, x: Array, indices: Array, axis: int, **options: Any) -> Array:
        """The result, for indices that are not negative."""
        if not x.shape[axis] and not indices.size:  # JAX would give x, whatever the axes of the indices
            return jnp.zeros((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
        return jnp.take(x, indices, axis, **options)


class TakeAlongAxis(Gather):
    """From each line of `x` along `axis`, the elements at the matching line of `indices`, as in NumPy.

    `indices` has as many axes as `x`, and the other axes broadcast. Negative indices, `mode` and
    `fill_value` are as for `gather`.
    """

    axis: int = -1

    def take(self, x: Array, indices: Array, axis: int, **options: Any) -> Array:
        if indices.ndim != x.ndim:
            raise ShapeError(f"indices must have {x.ndim} axes, like x. Add those it lacks with expand_dims.")
        return jnp.take_along_axis(x, indices, axis, **options)


class GatherNd(DifferentialFunction):
    """The elements or slices of `x` at the coordinates that the last axis of `indices` holds.

    For `indices` of shape [..., k], the result is [..., *x.shape[k:]]. Negative ones count from the end.
    """

    x: Operand
    indices: IndexOperand

    accumulates = True
    rearranges = True

    def forward(self, x: Array, indices: Array, *, ctx: Context) -> Array:
        return x[checked_coordinates(indices, x.shape, ctx)]


def checked_coordinates(indices: Array, shape: Sequence[int], ctx: Context) -> tuple[Array, ...]:
    """The last axis of `indices` as one array of positions for each of the first axes of `shape`."""
    if not indices.ndim or not 1 <= indices.shape[-1] <= len(shape):
        raise ShapeError(
            f"The last axis of indices must hold from 1 to {len(shape)} coordinates into the shape "
            f"{list(shape)}, but indices has the shape {list(indices.shape)}."
        )
    return tuple(
        checked_indices(indices[..., axis], shape[axis], ctx, what=f"axis-{axis} index", from_end=True)
        for axis in range(indices.shape[-1])
    )


class EmbeddingLookup(DifferentialFunction):
    """The rows of `table` at `ids`. A negative id is an error."""

    table: Operand
    ids: IndexOperand

    accumulates = True
    rearranges = True

    def forward(self, table: Array, ids: Array, *, ctx: Context) -> Array:
        return jnp.take(table, checked_indices(ids, len(table), ctx, what="id"), 0, mode="clip")


class OneHot(DifferentialFunction):
    """A new `axis` of size `depth` that is `on` at each of `indices`, and `off` elsewhere."""

    indices: IndexOperand
    depth: StaticOperand
    axis: int = -1
    _: KW_ONLY
    on: float = 1
    off: float = 0
    dtype: DTypeAttribute = FLOAT32

    def forward(self, indices: Array, depth: int, *, ctx: Context) -> Array:
        require_count("depth", depth)
        hot = jax.nn.one_hot(checked_indices(indices, depth, ctx), depth, dtype=bool, axis=self.axis)
        return jnp.where(hot, scalar(self.on, "on", self.dtype), scalar(self.off, "off", self.dtype))


class InvertPermutation(DifferentialFunction):
    """The vector with `out[x[i]] = i`. `x` must hold each of the numbers from 0 to `len(x) - 1` once."""

    x: IndexOperand

    def forward(self, x: Array, *, ctx: Context) -> Array:
        if x.ndim != 1:
            raise ShapeError(f"A permutation must be a vector, but x has {x.ndim} axes.")
        targets, order = checked_indices(x, len(x), ctx), jnp.arange(len(x), dtype=INT32)
        inverse = jnp.zeros_like(order).at[targets].set(order)
        ctx.check(inverse[targets] == order, "It is no permutation: {index} appears more than once.", index=x)
        return inverse.astype(x.dtype)
