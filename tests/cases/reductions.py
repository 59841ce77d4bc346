"""Cases for the reductions ops."""

import numpy as np
from scipy import special

from cases.support import bools, case, integers, normal

REDUCTIONS = {
    "sum": np.sum,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "mean": np.mean,
    "variance": np.var,
    "standard_deviation": np.std,
    "norm1": lambda x, **options: abs(x).sum(**options),
    "norm2": lambda x, **options: np.sqrt((x**2).sum(**options)),
    "squared_norm": lambda x, **options: (x**2).sum(**options),
    "logsumexp": special.logsumexp,
}
ALONG_AXIS = {
    "argmax": np.argmax,
    "argmin": np.argmin,
    "cumsum": np.cumsum,
    "cumprod": np.cumprod,
    "softmax": special.softmax,
    "log_softmax": special.log_softmax,
    "reverse": np.flip,
    "expand_dims": np.expand_dims,
}

CASES = [
    *(case(op, f, normal(3, 4)) for op, f in REDUCTIONS.items()),
    *(case(op, f, normal(2, 3, 4), axis=(0, -1), keepdims=True) for op, f in REDUCTIONS.items()),
    *(case(op, f, normal(3, 4, 2), axis=-2) for op, f in ALONG_AXIS.items()),
    case("all", np.all, bools(4, 2), axis=1),
    case("any", np.any, integers(0, 2, 4, 2), axis=1),
    case("sum", np.sum, normal(0, 3), axis=0),
    case("variance", np.var, normal(3, 4), axis=1, ddof=1),
    case("cumsum", np.cumsum, normal(2, 3)),
]
