"""Inverses, and solutions of linear systems."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from samediff.core.errors import ArgumentError, ShapeError
from samediff.ops.catalogue.matrices import (
    MatrixFunction,
    diagonal,
    identity,
    matrix_shape,
    reciprocal_above,
    resolution,
    square,
)
from samediff.ops.catalogue.spectra import thin_svd
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand


class MatrixInverse(MatrixFunction):
    """The inverse of each matrix of `x` [..., n, n].

    A singular matrix is an error: one in whose elimination a pivot is 0, or is lost in rounding.
    """

    def forward(self, x: Array, *, ctx: Context) -> Array:
        return _solve(x, jnp.broadcast_to(identity(square(x)), x.shape), ctx)

    def gradient(self, grad: Array, out: Array, x: Array) -> Array:
        return -out.mT @ grad @ out.mT


class LinearSystem(DifferentialFunction, register=False):
    """An op that finds the `x` for `matrix @ x = rhs`."""

    matrix: FloatOperand
    rhs: FloatOperand

    accumulates = True


class Solve(LinearSystem):
    """The `x` for which `matrix @ x` is `rhs`; with `adjoint`, the matrix is transposed first.

    `matrix` is [..., n, n], and `rhs` is one vector [n] or matrices [..., n, k]. Batches broadcast. A
    singular matrix is an error, as for `matrix_inverse`.
    """

    adjoint: bool = False

    def forward(self, matrix: Array, rhs: Array, *, ctx: Context) -> Array:
        columns = _as_columns(rhs, square(matrix))
        return _like(rhs, _solve(matrix.mT if self.adjoint else matrix, columns, ctx))


class TriangularSolve(LinearSystem):
    """`solve` for a triangular `matrix`, of which only the `lower` or else the upper triangle is read.

    `unit_diagonal` takes the diagonal to be ones. Otherwise a 0 on it is an error.
    """

    lower: bool
    adjoint: bool = False
    unit_diagonal: bool = False

    def forward(self, matrix: Array, rhs: Array, *, ctx: Context) -> Array:
        columns = _as_columns(rhs, square(matrix))
        if not self.unit_diagonal:
            message = "The matrix is singular: its diagonal has a 0 at position {position}."
            ctx.check(diagonal(matrix) != 0, message, position=jnp.arange(matrix.shape[-1]))
        solve = functools.partial(
            lax.linalg.triangular_solve,
            left_side=True,
            lower=self.lower,
            transpose_a=self.adjoint,
            unit_diagonal=self.unit_diagonal,
        )
        return _like(rhs, jnp.vectorize(solve, signature="(n,n),(n,k)->(n,k)")(matrix, columns))


class Lstsq(LinearSystem):
    """The shortest `x` that minimises `|matrix @ x - rhs|**2 + l2_regularizer * |x|**2`.

    `matrix` [..., m, n] may have any shape and rank, and `rhs` is one vector [m] or matrices [..., m, k].
    Batches broadcast. `l2_regularizer` is one number, at least 0. The rank is found as by `pinv`, and without
    a regularizer the gradient is that among matrices of this rank.
    """

    l2_regularizer: FloatOperand | None = None

    def forward(self, matrix: Array, rhs: Array, l2_regularizer: Array | None, *, ctx: Context) -> Array:
        columns = _as_columns(rhs, matrix)
        if l2_regularizer is None:
            return _like(rhs, _pinv(matrix, resolution(matrix)) @ columns)
        if l2_regularizer.ndim:
            raise ShapeError(f"l2_regularizer must be one number, not {list(l2_regularizer.shape)} of them.")
        ctx.check(~(l2_regularizer < 0), "l2_regularizer must be at least 0, not {l2}.", l2=l2_regularizer)
        return _like(rhs, _ridge_inverse(matrix, l2_regularizer) @ columns)


class Pinv(MatrixFunction):
    """The pseudo-inverse [..., n, m] of each matrix of `x` [..., m, n].

    Singular values up to `rtol` times the largest count as 0. By default that is their rounding error,
    `20 + 2 * sqrt(max(m, n))` times the dtype's epsilon. The gradient holds the number of the others fixed.
    """

    rtol: float | None = None

    def forward(self, x: Array) -> Array:
        matrix_shape(x)
        if self.rtol is not None and not self.rtol >= 0:
            raise ArgumentError(f"rtol must be at least 0, not {self.rtol}.")
        if self.rtol is None or self.rtol <= resolution(x):
            return _pinv(x, resolution(x) if self.rtol is None else self.rtol)
        # The rule of `_pinv` takes what it drops to be 0, so larger values are projected away first.
        _, s, v = thin_svd(x)
        kept = v * (s > self.rtol * s[..., :1])[..., None, :]
        return _pinv(x @ kept @ kept.mT, resolution(x))


def _as_columns(rhs: Array, matrix: Array) -> Array:
    rows, _ = matrix_shape(matrix)
    columns = rhs[:, None] if rhs.ndim == 1 else rhs
    if columns.shape[-2:-1] != (rows,):
        hint = " For a batch of vectors, pass rhs[..., None]." if rhs.shape[-1:] == (rows,) else ""
        raise ShapeError(f"rhs must be [{rows}] or [..., {rows}, k], not {list(rhs.shape)}.{hint}")
    jnp.broadcast_shapes(matrix.shape[:-2], columns.shape[:-2])  # its error is the clearest
    return columns


def _like(rhs: Array, solution: Array) -> Array:
    return solution[..., 0] if rhs.ndim == 1 else solution


def _solve(matrix: Array, columns: Array, ctx: Context) -> Array:
    packed, pivots, _ = lax.linalg.lu(lax.stop_gradient(matrix))
    # Rounding seldom leaves an exact 0, so each pivot is compared with the terms that were taken from it.
    size, taken = jnp.abs(diagonal(packed)), jnp.abs(jnp.tril(packed * packed.mT, -1)).sum(-1)
    ctx.check(
        (size != 0) & ~(size < 4 * jnp.finfo(matrix.dtype).eps * taken),
        f"The matrix is singular, as far as {matrix.dtype} can tell. For least squares, use lstsq or pinv.",
    )

    @functools.partial(jnp.vectorize, signature="(n,n),(n,n),(n),(n,k)->(n,k)")
    def solve(matrix: Array, packed: Array, pivots: Array, columns: Array) -> Array:
        def substitute(transposed: int, _: object, b: Array) -> Array:
            found: Array = jax.scipy.linalg.lu_solve((packed, pivots), b, transposed)
            return found

        both_ways = functools.partial(substitute, 0), functools.partial(substitute, 1)
        solution: Array = lax.custom_linear_solve(lambda x: matrix @ x, columns, *both_ways)
        return solution

    solution: Array = solve(matrix, packed, pivots, columns)
    return solution


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _pinv(x: Array, rtol: float) -> Array:
    u, s, v = thin_svd(x)
    return (v * reciprocal_above(s, rtol * s[..., :1])[..., None, :]) @ u.mT


@_pinv.defjvp
def _pinv_jvp(rtol: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    inverse = _pinv(x, rtol)
    if x.shape[-2] < x.shape[-1]:
        return inverse, _pinv_change(x.mT, dx.mT, inverse.mT).mT
    return inverse, _pinv_change(x, dx, inverse)


def _pinv_change(x: Array, dx: Array, inverse: Array) -> Array:
    """Golub and Pereyra's derivative, ordered so that no product is larger than the tall `x`."""
    inner = inverse @ dx
    outside_range = inverse @ inverse.mT @ (dx.mT - dx.mT @ x @ inverse)
    return (inner.mT - inverse @ x @ inner.mT - inner) @ inverse + outside_range


def _ridge_inverse(x: Array, l2: Array) -> Array:
    """`inverse(x.T @ x + l2 * eye) @ x.T`, without squaring the condition number."""
    rows, columns = x.shape[-2:]
    if rows < columns:
        return _ridge_inverse(x.mT, l2).mT
    fixed = lax.stop_gradient(l2)
    penalty = jnp.broadcast_to(jnp.sqrt(fixed) * identity(x), (*x.shape[:-2], columns, columns))
    inverse = _pinv(jnp.concatenate([x, penalty], -2), resolution(x))
    # This divides by the identity, but carries the derivatives for `l2`, which the root would spoil at 0.
    solved: Array = jnp.linalg.solve(identity(x) + (l2 - fixed) * inverse @ inverse.mT, inverse[..., :rows])
    return solved
