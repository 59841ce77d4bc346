"""The methods of `sd.linalg`."""

from typing import Any

from samediff.graph.variable import SDVariable, apply_class
from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import (
    determinants,
    diagonals,
    factorizations,
    linalg,
    matrix_exponential,
    solvers,
    spectra,
)


def einsum(self: Namespace, equation: str, /, *operands: Any, name: str | None = None) -> SDVariable:
    return apply_class(self._graph, linalg.Einsum, operands, equation, name=name)


einsum.__doc__ = linalg.Einsum.__doc__


class Linalg(Namespace):
    """`sd.linalg`: products, parts, factorisations and inverses of matrices, and of batches of them."""

    # Products
    matmul = method(linalg.Matmul)
    mmul = method(linalg.Matmul)
    batch_mmul = method(linalg.BatchMmul)
    tensor_mmul = method(linalg.TensorMmul)
    tensordot = method(linalg.TensorMmul)
    einsum = einsum
    outer = method(linalg.Outer)
    kron = method(linalg.Kron)
    cross = method(linalg.Cross)

    # Diagonals and triangles
    eye = method(diagonals.Eye)
    tri = method(diagonals.Tri)
    diag = method(diagonals.Diag)
    diag_part = method(diagonals.DiagPart)
    matrix_diag = method(diagonals.MatrixDiag)
    matrix_diag_part = method(diagonals.MatrixDiagPart)
    set_diag = method(diagonals.SetDiag)
    trace = method(diagonals.Trace)
    triu = method(diagonals.Triu)
    tril = method(diagonals.Tril)
    matrix_band_part = method(diagonals.MatrixBandPart)

    # Factorisations
    cholesky = method(factorizations.Cholesky)
    lu = method(factorizations.Lu)
    qr = method(factorizations.Qr)
    svd = method(spectra.Svd)
    eig = method(spectra.Eig)
    eigh = method(spectra.Eigh)
    eigvalsh = method(spectra.Eigvalsh)

    # Functions of a matrix
    matrix_determinant = method(determinants.MatrixDeterminant)
    det = method(determinants.MatrixDeterminant)
    slogdet = method(determinants.Slogdet)
    logdet = method(determinants.Logdet)
    expm = method(matrix_exponential.Expm)

    # Inverses and solvers
    matrix_inverse = method(solvers.MatrixInverse)
    inv = method(solvers.MatrixInverse)
    pinv = method(solvers.Pinv)
    solve = method(solvers.Solve)
    triangular_solve = method(solvers.TriangularSolve)
    lstsq = method(solvers.Lstsq)
