"""Ops that pick elements by position. Every index is range-checked, also in compiled code."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpy.lib.array_utils import normalize_axis_index

from samediff.core.errors import RangeError, ShapeError, require_count
from samediff.core.types import FLOAT32, INT32
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import DTypeAttribute, IndexOperand, Operand, StaticOperand

# What an item of an `Index` key can be, besides an integer, None and a (start, stop, step) triple.
ELLIPSIS, ARRAY = "...", "array"


def checked_indices(
    indices: Array, size: int, ctx: Context, *, what: str = "index", from_end: bool = False
) -> Array:
    """Check that `indices` are below `size`. With `from_end`, negative ones count back from it."""
    if indices.dtype.itemsize < 4:
        indices = indices.astype(INT32)  # else `size` could wrap around in the comparison
    lowest = -size if from_end and jnp.issubdtype(indices.dtype, jnp.signedinteger) else 0
    message = f"The {what} {{index}} is out of range for size {size}: it must be from {lowest} to {size - 1}."
    ctx.check((indices >= lowest) & (indices < size), message, index=indices)
    return indices


class Index(DifferentialFunction):
    """NumPy's `x[key]`, with integers, slices, None, an ellipsis and arrays of integers."""

    x: Operand
    key: StaticOperand
    arrays: Sequence[IndexOperand] = ()

    accumulates = True

    def forward(self, x: Array, key: tuple[Any, ...], arrays: Sequence[Array], *, ctx: Context) -> Array:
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
    """The slices of `x` at `indices` along `axis`, as `numpy.take`. Negative indices count from the end."""

    x: Operand
    indices: IndexOperand
    axis: int = 0

    accumulates = True

    def forward(self, x: Array, indices: Array, *, ctx: Context) -> Array:
        size = x.shape[normalize_axis_index(self.axis, x.ndim)]
        return jnp.take(x, checked_indices(indices, size, ctx, from_end=True), self.axis, mode="wrap")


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

    def forward(self, table: Array, ids: Array, *, ctx: Context) -> Array:
        return jnp.take(table, checked_indices(ids, len(table), ctx, what="id"), 0, mode="clip")


class OneHot(DifferentialFunction):
    """A new `axis` of size `depth` that is 1 at each of `indices`, and 0 elsewhere."""

    indices: IndexOperand
    depth: StaticOperand
    axis: int = -1
    dtype: DTypeAttribute = dataclasses.field(default=FLOAT32, kw_only=True)

    def forward(self, indices: Array, depth: int, *, ctx: Context) -> Array:
        require_count("depth", depth)
        return jax.nn.one_hot(checked_indices(indices, depth, ctx), depth, dtype=self.dtype, axis=self.axis)
