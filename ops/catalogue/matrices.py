"""What the ops on batches of matrices share: checks of their inputs, and small pieces of algebra."""

import math

import jax.numpy as jnp
from jax import Array, lax

from samediff.core.errors import ShapeError
from samediff.core.types import TensorType
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction, Out
from samediff.ops.operands import FloatOperand


class MatrixFunction(DifferentialFunction[Out], register=False):
    """An op on each of the float matrices in the last two axes of `x`."""

    x: FloatOperand

    accumulates = True


def matrix_shape(x: Array) -> tuple[int, int]:
    """The rows and the columns of each matrix of `x`."""
    if x.ndim < 2:
        raise ShapeError(f"It needs a matrix or a batch of them, not the shape {list(x.shape)}.")
    return x.shape[-2], x.shape[-1]


def square(x: Array) -> Array:
    """`x`, whose matrices must be square."""
    rows, columns = matrix_shape(x)
    if rows != columns:
        raise ShapeError(f"The matrix must be square, not {rows} by {columns}.")
    return x


def symmetric(x: Array, ctx: Context) -> Array:
    """The mean of `x` and its transpose, which must nearly agree. Taking it makes gradients symmetric."""
    size = jnp.abs(lax.stop_gradient(square(x)))
    roots = jnp.sqrt(jnp.maximum(size, size.mT).max(-1, keepdims=True, initial=0))
    # This leaves room for rounding, and for finite differences that move a single element.
    allowed = 1e-3 * roots * roots.mT + 2e-5 * size.max((-2, -1), keepdims=True, initial=0)
    message = (
        "The matrix must be symmetric, but has {one} at [{row}, {column}] and {other} at [{column}, {row}]. "
        "To use its symmetric part, pass the mean of it and its transpose."
    )
    row, column = jnp.indices(x.shape[-2:], sparse=True)
    ctx.check(~(jnp.abs(x - x.mT) > allowed), message, one=x, other=x.mT, row=row, column=column)
    return x / 2 + x.mT / 2


def diagonal(x: Array, k: int = 0) -> Array:
    """The diagonal of each matrix that is `k` places above the main one."""
    part: Array = jnp.diagonal(x, k, -2, -1)
    return part


def identity(x: Array) -> Array:
    """The identity matrix with as many columns as `x`, and its dtype."""
    return jnp.eye(x.shape[-1], dtype=x.dtype)


def resolution(x: Array) -> float:
    """The rounding error in the singular values or eigenvalues of `x`, as a share of the largest."""
    return (20 + 2 * math.sqrt(max(x.shape[-2:]))) * float(jnp.finfo(x.dtype).eps)


def reciprocal_above(x: Array, floor: Array) -> Array:
    """`1 / x` where its size is above `floor`, and 0 elsewhere, with no NaN in any derivative."""
    small = jnp.abs(x) <= floor
    return jnp.where(small, 0, 1 / jnp.where(small, 1, x))


def require_axis_size(x: TensorType, axis: int, size: int, rule: str) -> None:
    """For `output_types`: refuse an axis that is known not to have this size. See `check_axis_size`."""
    if x.shape[axis] not in (None, size):
        raise ShapeError(f"{rule}, not {x.shape[axis]}.")


def check_axis_size(x: Array, size: int, rule: str, ctx: Context) -> Array:
    """`x`, whose last axis must have this size.

    Shape inference tries other sizes for an unknown one, so a wrong one fails only when the op is run.
    """
    if x.shape[-1] == size:
        return x
    ctx.check(False, f"{rule}, not {x.shape[-1]}.")
    return jnp.zeros((*x.shape[:-1], size), x.dtype)
