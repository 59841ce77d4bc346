"""Ops that read shapes, make arrays of a shape, or rearrange elements."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from samediff.core.errors import ShapeError, require_choice, require_count
from samediff.core.types import FLOAT32, INT64, NDArray, TensorType
from samediff.ops.catalogue.reductions import Axes
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import DTypeAttribute, Operand, StaticOperand, ValueOperand

if TYPE_CHECKING:
    from samediff.graph.variable import SDVariable


class ShapeReader(DifferentialFunction, register=False):
    """An op that looks only at the shape and dtype of `x`."""

    x: Operand

    reads_shapes_only = True


class Shape(ShapeReader):
    """The sizes of `x` as a vector. It can steer other shapes, as in `y.reshape(sd.shape(x)[0], -1)`."""

    dtype: DTypeAttribute = INT64

    def forward(self, x: Array) -> NDArray:
        return np.array(x.shape, self.dtype)


class Size(ShapeReader):
    """The number of elements of `x`."""

    dtype: DTypeAttribute = INT64

    def forward(self, x: Array) -> NDArray:
        return np.array(x.size, self.dtype)


class ZerosLike(ShapeReader):
    """Zeros with the shape and dtype of `x`."""

    def forward(self, x: Array) -> Array:
        return jnp.zeros_like(x)


class OnesLike(ShapeReader):
    """Ones with the shape and dtype of `x`."""

    def forward(self, x: Array) -> Array:
        return jnp.ones_like(x)


class Fill(DifferentialFunction):
    """An array of `shape` with `value` in every place."""

    shape: StaticOperand
    value: float
    dtype: DTypeAttribute = FLOAT32

    def forward(self, shape: Any) -> Array:
        return jnp.full(shape, self.value, self.dtype)


class Reshape(DifferentialFunction):
    """The elements of `x` in row-major order, in a new `shape`. One size may be -1: whatever is left."""

    x: Operand
    shape: StaticOperand

    def output_types(self, x: TensorType, shape: Any) -> TensorType:
        # Trial sizes would miss shapes that only a few feeds fit, so this is worked out by hand.
        sizes = list(shape) if isinstance(shape, tuple) else [shape]
        if sizes.count(-1) > 1 or not all(
            size is None or (type(size) is int and size >= -1) for size in sizes
        ):
            raise ShapeError(f"{shape} is not a shape: the sizes must be integers, with at most one -1.")
        have = math.prod(size for size in x.shape if size is not None)
        want = math.prod(size for size in sizes if size not in (None, -1))
        given, stated = None not in x.shape, None not in sizes and -1 not in sizes
        if (given and not _divides(want, have)) or (stated and not _divides(have, want)):
            count = have if given else f"a multiple of {have}"
            raise ShapeError(f"It has {count} elements, which cannot take the shape {sizes}.")
        if given and stated and have != want:
            raise ShapeError(f"It has {have} elements, and the shape {sizes} has {want}.")
        left = have // want if given and want and None not in sizes else None
        return TensorType(tuple(left if size == -1 else size for size in sizes), x.dtype)

    def forward(self, x: Array, shape: Any) -> Array:
        return x.reshape(shape)


def _divides(divisor: int, number: int) -> bool:
    return number % divisor == 0 if divisor else number == 0


class FlattenFrom(DifferentialFunction):
    """Merge `axis` and all later axes into one: [?, 8, 4, 4] becomes [?, 128]."""

    x: Operand
    axis: int = 1

    def forward(self, x: Array) -> Array:
        return x.reshape(*x.shape[: self.axis], math.prod(x.shape[self.axis :]))


class Transpose(DifferentialFunction):
    """`x` with its axes in the order `axes`, or reversed for None."""

    x: Operand
    axes: Sequence[int] | None = None

    def forward(self, x: Array) -> Array:
        return jnp.transpose(x, self.axes)


class ExpandDims(DifferentialFunction):
    """`x` with a new axis of size 1 at `axis`."""

    x: Operand
    axis: int | Sequence[int]

    def forward(self, x: Array) -> Array:
        return jnp.expand_dims(x, self.axis)


class Squeeze(DifferentialFunction):
    """`x` without `axis`, which must have size 1. None drops every such axis, if all sizes are known."""

    x: Operand
    axis: Axes = None

    def forward(self, x: Array) -> Array:
        return jnp.squeeze(x, self.axis)


class BroadcastTo(DifferentialFunction):
    """`x` repeated to fill `shape`, by NumPy's broadcasting."""

    x: Operand
    shape: StaticOperand

    accumulates = True

    def forward(self, x: Array, shape: Any) -> Array:
        return jnp.broadcast_to(x, shape)


class Tile(DifferentialFunction):
    """`x` repeated `reps` times along each axis."""

    x: Operand
    reps: StaticOperand

    accumulates = True

    def forward(self, x: Array, reps: Any) -> Array:
        return jnp.tile(x, reps)


class Reverse(DifferentialFunction):
    """`x` in reverse order along `axis`, or along every axis for None."""

    x: Operand
    axis: Axes = None

    def forward(self, x: Array) -> Array:
        return jnp.flip(x, self.axis)


class Pad(DifferentialFunction):
    """`x` with `padding`, a (before, after) pair for each axis.

    It is filled with `value`, unless `mode` is NumPy's "reflect" or "symmetric".
    """

    x: Operand
    padding: StaticOperand
    value: float = 0
    mode: str = "constant"

    accumulates = True

    def forward(self, x: Array, padding: Any) -> Array:
        require_choice("mode", self.mode, ("constant", "reflect", "symmetric"))
        if self.mode == "constant":
            return jnp.pad(x, padding, constant_values=self.value)
        return jnp.pad(x, padding, self.mode)


class Concat(DifferentialFunction):
    """A list of `inputs` joined along `axis`."""

    inputs: Sequence[ValueOperand]
    axis: int = 0

    def forward(self, inputs: Sequence[Array]) -> Array:
        return jnp.concatenate(inputs, self.axis)


class Stack(DifferentialFunction):
    """A list of `inputs` of one shape, joined along a new `axis`."""

    inputs: Sequence[ValueOperand]
    axis: int = 0

    def forward(self, inputs: Sequence[Array]) -> Array:
        return jnp.stack(inputs, self.axis)


class Split(DifferentialFunction[tuple["SDVariable", ...]]):
    """`x` cut along `axis` into a tuple of `parts` equal pieces."""

    x: Operand
    parts: int
    axis: int = 0

    def forward(self, x: Array) -> tuple[Array, ...]:
        require_count("parts", self.parts)
        return tuple(jnp.split(x, self.parts, self.axis))
