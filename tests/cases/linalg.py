"""Cases for the linalg ops."""

import numpy as np
import scipy.linalg

from cases.support import bools, case, integers, normal, variant


def regular(*shape):
    return normal(*shape) + 4 * np.eye(*shape[-2:])


def positive(*shape):
    x = normal(*shape)
    return x @ x.mT + np.eye(shape[-1])


def of_symmetric_part(function):
    return lambda x: function((x + x.mT) / 2)


def phases(vectors):
    """The sign of the largest element of each column."""
    if not vectors.size:
        return 1
    return np.sign(np.take_along_axis(vectors, abs(vectors).argmax(-2, keepdims=True), -2))


def completed(q):
    return np.concatenate([q, np.linalg.qr(q, "complete").Q[..., q.shape[-1] :]], -1)


def qr(x, mode="reduced"):
    q, r = np.linalg.qr(x, mode)
    signs = np.ones(r.shape[:-1])
    signs[..., : min(x.shape[-2:])] = np.sign(np.linalg.diagonal(r))
    return q * signs[..., None, :], r * signs[..., None]


def svd(x, full_matrices=True):
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    u, v = u * phases(u), vh.mT * phases(u)
    return (completed(u), s, completed(v).mT) if full_matrices else (u, s, v.mT)


def eigh(x):
    values, vectors = np.linalg.eigh(x)
    return values, vectors * phases(vectors)


def eig(x):
    values, vectors = np.linalg.eig(x)
    order = np.argsort(values)
    vectors = np.take_along_axis(vectors / phases(vectors), order[..., None, :], -1)
    return tuple(np.stack([z.real, z.imag], -1) for z in (np.sort(values), vectors))


def triangular_solve(matrix, rhs, lower, adjoint=False, unit_diagonal=False):
    matrix = np.tril(matrix) if lower else np.triu(matrix)
    matrix = set_diag(matrix, 1) if unit_diagonal else matrix
    return np.linalg.solve(matrix.mT if adjoint else matrix, rhs)


def ridge(matrix, rhs, l2):
    return np.linalg.solve(matrix.mT @ matrix + l2 * np.eye(matrix.shape[-1]), matrix.mT @ rhs)


def set_diag(x, diagonal):
    x, places = x.copy(), np.arange(min(x.shape[-2:]))
    x[..., places, places] = diagonal
    return x


def matrix_diag(x, k=0):
    return np.apply_along_axis(np.diag, -1, x, k)


def einsum(operands, equation):
    return np.einsum(equation, *operands)


PRODUCTS = [
    case("matmul", np.matmul, normal(70, 64), normal(64, 65)),
    case("matmul", np.matmul, normal(2, 1, 3, 4), normal(5, 4, 2)),
    case("matmul", np.matmul, normal(4), normal(4, 2)),
    case(
        "matmul", lambda a, b, **_: a.T @ b.T, normal(4, 3), normal(2, 4), transpose_a=True, transpose_b=True
    ),
    variant(
        "matmul",
        lambda a, b, **_: 2.5 * (a @ b).T,
        normal(2, 3),
        normal(3, 4),
        transpose_result=True,
        alpha=2.5,
    ),
    case(
        "batch_mmul",
        lambda a, b, **_: tuple(x @ y.T for x, y in zip(a, b, strict=True)),
        [normal(2, 3), normal(1, 3)],
        [normal(4, 3), normal(2, 3)],
        transpose_b=True,
    ),
    case("tensor_mmul", np.tensordot, normal(2, 3, 4), normal(4, 5, 2), axes=((0, -1), (2, 0))),
    variant("tensor_mmul", np.tensordot, normal(2, 3, 4), normal(3, 4)),
    case("einsum", einsum, [normal(2, 3, 4), normal(4, 2), normal(2)], equation="...ij,jk,k->...ki"),
    variant("einsum", einsum, [normal(3, 3, 2)], equation="iij"),
    case("outer", np.outer, normal(3), normal(2, 2)),
    case("kron", np.kron, normal(2, 3), normal(2, 2)),
    case("cross", np.cross, normal(2, 1, 3), normal(4, 3)),
    variant("cross", np.cross, integers(-5, 5, 3, 2), integers(-5, 5, 3), axis=0),
]

DIAGONALS = [
    case("eye", lambda rows: np.eye(rows), rows=3),
    variant("eye", lambda **_: np.tile(np.eye(2, 3, 1), (2, 1, 1)), rows=2, columns=3, k=1, batch_shape=(2,)),
    case("tri", lambda **_: np.tri(3, 4, -1, int), rows=3, columns=4, k=-1, dtype="int32"),
    case("diag", np.diag, normal(3)),
    variant("diag", lambda x: np.einsum("ij,ik,jl->ijkl", x, np.eye(2), np.eye(3)), normal(2, 3)),
    variant("diag", np.diag, normal(0)),
    case("diag_part", np.diag, normal(3, 4)),
    variant("diag_part", lambda x: np.einsum("ijij->ij", x), normal(2, 3, 2, 3)),
    case("matrix_diag", matrix_diag, normal(2, 3), k=-1),
    variant("matrix_diag", matrix_diag, bools(3), k=2),
    case("matrix_diag_part", lambda x, k: np.diagonal(x, k, 1, 2), normal(2, 3, 4), k=2),
    case("set_diag", set_diag, normal(2, 3, 4), normal(2, 3)),
    variant("set_diag", set_diag, normal(2, 4, 3), normal(3)),
    case("trace", np.linalg.trace, normal(2, 3, 4)),
    case("triu", np.triu, normal(2, 3, 4), k=1),
    case("tril", np.tril, normal(2, 4, 3), k=-1),
    case("matrix_band_part", lambda x, **_: np.tril(np.triu(x, -1), 2), normal(2, 4, 5), lower=1, upper=2),
    variant("matrix_band_part", lambda x, **_: np.tril(x), normal(3, 3), lower=-1, upper=0),
]

FACTORIZATIONS = [
    case("cholesky", of_symmetric_part(np.linalg.cholesky), positive(2, 3, 3)),
    case("lu", scipy.linalg.lu, normal(2, 4, 3)),
    variant("lu", scipy.linalg.lu, normal(3, 5)),
    case("qr", qr, normal(2, 5, 3), mode="complete"),
    variant("qr", qr, normal(2, 4)),
    variant("qr", qr, normal(4, 2)),
    case("svd", svd, normal(2, 5, 3)),
    case("svd", np.linalg.svd, normal(2, 3, 4), compute_uv=False),
    variant("svd", svd, normal(2, 4)),
    variant("svd", svd, normal(3, 3), full_matrices=False),
    case("eigh", of_symmetric_part(eigh), positive(2, 3, 3) - 3 * np.eye(3)),
    case("eigvalsh", of_symmetric_part(np.linalg.eigvalsh), positive(2, 3, 3)),
    case("eig", eig, normal(2, 4, 4)),
]

FUNCTIONS = [
    case("matrix_determinant", np.linalg.det, normal(2, 4, 4)),
    case("slogdet", lambda x: tuple(np.linalg.slogdet(x)), normal(3, 3, 3)),
    case("logdet", of_symmetric_part(lambda x: np.log(np.linalg.det(x))), positive(2, 3, 3)),
    case("matrix_inverse", np.linalg.inv, regular(2, 3, 3)),
    case("pinv", np.linalg.pinv, normal(2, 4, 3)),
    variant("pinv", np.linalg.pinv, normal(3, 4) * [[9], [5], [0.3]], rtol=0.1),
    case("solve", np.linalg.solve, regular(2, 1, 3, 3), normal(2, 3, 2)),
    variant("solve", lambda a, b, **_: np.linalg.solve(a.mT, b), regular(2, 3, 3), normal(3), adjoint=True),
    case("triangular_solve", triangular_solve, regular(3, 3), normal(2, 3, 2), lower=True),
    variant(
        "triangular_solve",
        triangular_solve,
        normal(2, 3, 3),
        normal(3),
        lower=False,
        adjoint=True,
        unit_diagonal=True,
    ),
    case("lstsq", ridge, normal(2, 3, 4), normal(3, 2), np.array(0.3)),
    variant("lstsq", lambda a, b: np.linalg.lstsq(a, b)[0], normal(5, 3), normal(5)),
    variant("lstsq", lambda a, b: np.linalg.lstsq(a, b)[0], normal(2, 4), normal(2, 2)),
    case("expm", scipy.linalg.expm, normal(2, 3, 3) * [[[0.1]], [[3]]]),
]

CASES = PRODUCTS + DIAGONALS + FACTORIZATIONS + FUNCTIONS
