"""Matrix products."""

import jax.numpy as jnp
from jax import Array

from samediff.core.errors import ShapeError
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand, NumberOperand


class Matmul(DifferentialFunction):
    """`a @ b`, with NumPy's rules for vectors and batches. The transposes swap the last two axes first."""

    a: NumberOperand
    b: NumberOperand
    transpose_a: bool = False
    transpose_b: bool = False

    def forward(self, a: Array, b: Array) -> Array:
        repair = "If the second is stored as [out, in], switch transpose_b."
        return _product(a.mT if self.transpose_a else a, b.mT if self.transpose_b else b, repair)


class Linear(DifferentialFunction):
    """`x @ weights + bias`, for `x` [..., in], `weights` [in, out] and `bias` [out]."""

    x: FloatOperand
    weights: FloatOperand
    bias: FloatOperand | None = None

    def forward(self, x: Array, weights: Array, bias: Array | None) -> Array:
        if weights.ndim != 2:
            raise ShapeError("The weights must be a matrix [in, out].")
        return add_bias(_product(x, weights, "If the weights are stored as [out, in], pass weights.T."), bias)


class BiasAdd(DifferentialFunction):
    """Add one `bias` for each position along `axis`."""

    x: FloatOperand
    bias: FloatOperand
    axis: int = -1

    def forward(self, x: Array, bias: Array) -> Array:
        return add_bias(x, bias, self.axis)


def add_bias(x: Array, bias: Array | None, axis: int = -1) -> Array:
    """`x` plus a vector along `axis`, if there is one."""
    if bias is None:
        return x
    wide = jnp.promote_types(x.dtype, "float32")  # the bias's gradient is a long sum
    return (x.astype(wide) + along(bias, x, axis, "bias").astype(wide)).astype(x.dtype)


def along(vector: Array, x: Array, axis: int, what: str) -> Array:
    """A vector with one entry for each position on an axis of `x`, shaped to broadcast against `x`."""
    if not -x.ndim <= axis < x.ndim:
        raise ShapeError(f"There is no axis {axis} in an array with {x.ndim} axes.")
    if vector.shape != (x.shape[axis],):
        raise ShapeError(f"The {what} must have the shape [{x.shape[axis]}], not {list(vector.shape)}.")
    return jnp.expand_dims(vector, [other for other in range(x.ndim) if other != axis % x.ndim])


def _product(a: Array, b: Array, repair: str) -> Array:
    if a.ndim == 0 or b.ndim == 0:
        raise ShapeError("A matrix product needs vectors or matrices. To scale by a number, use *.")
    inner = b.shape[-2] if b.ndim > 1 else b.shape[0]
    if a.shape[-1] != inner:
        hint = f" {repair}" if a.shape[-1] == b.shape[-1] else ""
        raise ShapeError(f"The inner sizes differ ({a.shape[-1]} and {inner}).{hint}")
    return a @ b
