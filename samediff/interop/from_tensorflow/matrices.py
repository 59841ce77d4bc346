"""Mappings for linear algebra."""

from typing import Any

from samediff.core.types import INT32
from samediff.graph.variable import SDVariable
from samediff.interop.from_tensorflow.sizes import constants, entries, is_known, sizes_of
from samediff.interop.from_tensorflow.table import mapping
from samediff.interop.importer import Importer
from samediff.interop.mappings import Unsupported

mapping.one_to_one("Cross Diag DiagPart MatrixDeterminant")
mapping("LogMatrixDeterminant", outputs="sign log_abs_determinant")(lambda im, x: im.sd.linalg.slogdet(x))
mapping("MatrixExponential")(lambda im, x: im.sd.linalg.expm(x))
mapping("Einsum")(lambda im, *inputs, equation: im.sd.einsum(equation, *inputs))
mapping("MatrixSolve")(lambda im, a, b, *, adjoint=False: im.sd.linalg.solve(a, b, adjoint))


@mapping("MatMul")
def matmul(im: Importer, a: Any, b: Any, *, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    return im.sd.mmul(a, b, transpose_a, transpose_b)


@mapping("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def batch_matmul(
    im: Importer, a: Any, b: Any, *, adj_x: bool = False, adj_y: bool = False, Tout: Any = None
) -> Any:
    a, b = (x if Tout is None else x.cast_to(Tout) for x in (a, b))
    return im.sd.mmul(a, b, adj_x, adj_y)


@mapping("SparseTensorDenseMatMul")
def sparse_matmul(
    im: Importer,
    places: Any,
    values: Any,
    shape: Any,
    b: Any,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> SDVariable:
    kept, summed = (1, 0) if adjoint_a else (0, 1)
    terms = values[:, None] * im.sd.gather(im.sd.transpose(b) if adjoint_b else b, places[:, summed])
    return im.sd.unsorted_segment_sum(terms, places[:, kept], entries(shape)[kept])


# Diagonals


@mapping("MatrixBandPart")
def band_part(im: Importer, x: SDVariable, lower: SDVariable, upper: SDVariable) -> SDVariable:
    rows, columns = map(im.sd.range, sizes_of(im, x)[-2:])
    below = rows[:, None] - columns[None, :]
    inside = ((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper))
    return im.sd.where(inside, x, im.sd.zeros_like(x))


def _diagonal(im: Importer, k: SDVariable | None) -> int:
    """Which one. The alignment and the padding of a result matter only for a band of several."""
    first, *others = {0} if k is None else set(constants(im, k, "k"))
    if others:
        raise Unsupported("a band of several diagonals")
    return int(first)


@mapping("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def diag_part(im: Importer, x: SDVariable, k: Any = None, padding: Any = None, *, align: str = "") -> Any:
    return im.sd.linalg.matrix_diag_part(x, _diagonal(im, k))


@mapping("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def set_diag(im: Importer, x: SDVariable, values: SDVariable, k: Any = None, *, align: str = "") -> Any:
    offset = _diagonal(im, k)
    if not offset:
        return im.sd.linalg.set_diag(x, values)
    top, left = max(-offset, 0), max(offset, 0)
    corner = im.sd.linalg.set_diag(x[..., top:, left:], values)
    return im.sd.update_slice(x, corner, [*[0] * (x.ndim - 2), top, left])


mapping("MatrixDiag")(lambda im, x: im.sd.linalg.matrix_diag(x))


@mapping("MatrixDiagV2 MatrixDiagV3")
def diag(
    im: Importer, x: SDVariable, k: Any, rows: Any, columns: Any, padding: Any, *, align: str = ""
) -> Any:
    offset, (*batch, length) = _diagonal(im, k), sizes_of(im, x)
    given, least = entries(rows) + entries(columns), [length + max(-offset, 0), length + max(offset, 0)]
    left_out = [is_known(size) and size == -1 for size in given]
    sizes = [own if flag else size for size, own, flag in zip(given, least, left_out, strict=True)]
    shape = batch + ([length + abs(offset)] * 2 if all(left_out) else sizes)
    return set_diag(im, im.sd.fill(shape, padding), x, k)


# Factorisations and solvers


def _from_lower(im: Importer, x: SDVariable) -> SDVariable:
    """The symmetric matrix with the lower triangle of `x`, which is all that TensorFlow reads."""
    return im.sd.linalg.tril(x) + im.sd.swapaxes(im.sd.linalg.tril(x, -1), -1, -2)


mapping("Cholesky")(lambda im, x: im.sd.linalg.cholesky(_from_lower(im, x)))


@mapping("SelfAdjointEigV2", outputs="e v")
def eigh(im: Importer, x: SDVariable, *, compute_v: bool = True) -> Any:
    values, vectors = im.sd.linalg.eigh(_from_lower(im, x))
    return values, vectors if compute_v else im.sd.zeros(0, x.dtype)


@mapping("Svd", outputs="s u v")
def svd(im: Importer, x: SDVariable, *, compute_uv: bool = True, full_matrices: bool = False) -> Any:
    if not compute_uv:
        return im.sd.linalg.svd(x, compute_uv=False), im.sd.zeros(0, x.dtype), im.sd.zeros(0, x.dtype)
    u, s, vh = im.sd.linalg.svd(x, full_matrices)
    return s, u, im.sd.swapaxes(vh, -1, -2)


@mapping("Qr", outputs="q r")
def qr(im: Importer, x: SDVariable, *, full_matrices: bool = False) -> Any:
    return im.sd.linalg.qr(x, "complete" if full_matrices else "reduced")


@mapping("Lu", outputs="lu p")
def lu(im: Importer, x: SDVariable, *, output_idx_type: Any = INT32) -> Any:
    permutation, lower, upper = im.sd.linalg.lu(x)
    return im.sd.linalg.tril(lower, -1) + upper, permutation.argmax(-2, dtype=output_idx_type)


@mapping("MatrixInverse")
def inverse(im: Importer, x: SDVariable, *, adjoint: bool = False) -> SDVariable:
    return im.sd.linalg.inv(im.sd.swapaxes(x, -1, -2) if adjoint else x)


@mapping("MatrixTriangularSolve")
def triangular_solve(im: Importer, a: Any, b: Any, *, lower: bool = True, adjoint: bool = False) -> Any:
    return im.sd.linalg.triangular_solve(a, b, lower, adjoint)


@mapping("MatrixSolveLs")
def least_squares(im: Importer, a: Any, b: Any, regularizer: SDVariable, *, fast: bool = True) -> Any:
    return im.sd.linalg.lstsq(a, b, regularizer.cast_to(a.dtype) if fast else None)
