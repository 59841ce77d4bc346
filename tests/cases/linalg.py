"""Cases for the linalg ops."""

import numpy as np

from cases.support import case, normal

CASES = [
    case("matmul", np.matmul, normal(70, 64), normal(64, 65)),
    case("matmul", np.matmul, normal(2, 1, 3, 4), normal(5, 4, 2)),
    case("matmul", np.matmul, normal(4), normal(4, 2)),
    case(
        "matmul", lambda a, b, **_: a.T @ b.T, normal(4, 3), normal(2, 4), transpose_a=True, transpose_b=True
    ),
]
