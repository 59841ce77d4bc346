"""Cases for the ops that gather, scatter and combine rows by index."""

import numpy as np

from cases.support import between, case, integers, normal, variant

IDS = np.array([3, 0, 3, 1, 3, 0], "int32")
SEGMENTS = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.sum(0) / max(len(rows), 1),
    "sqrt_n": lambda rows: rows.sum(0) / np.sqrt(max(len(rows), 1)),
    "prod": lambda rows: rows.prod(0),
    "max": lambda rows: rows.max(0) if len(rows) else rows.sum(0),
    "min": lambda rows: rows.min(0) if len(rows) else rows.sum(0),
}


def segments(make, kind, data, ids):
    def reference(data, ids, num_segments):
        return np.stack([SEGMENTS[kind](data[ids == n]) for n in range(num_segments)])

    return make(f"unsorted_segment_{kind}", reference, data, ids, num_segments=4)


def coordinates(indices):
    return tuple(np.moveaxis(indices, -1, 0))


def gather_nd(x, indices):
    return x[coordinates(indices)]


SCATTERS = {
    "add": np.add.at,
    "sub": np.subtract.at,
    "mul": np.multiply.at,
    "div": np.divide.at,
    "max": np.maximum.at,
    "min": np.minimum.at,
    "update": np.ndarray.__setitem__,
}
ROWS = np.array([2, 0, -2, 3, 2])
PLACES = np.array([[0, -1], [2, 1], [0, 3]])


def scatter(make, op, *inputs):
    def reference(x, indices, updates):
        out = x.copy()
        SCATTERS[op.rpartition("_")[2]](out, coordinates(indices) if "_nd_" in op else indices, updates)
        return out

    return make(op, reference, *inputs)


def sparse(make, indices, shape, values):
    def reference(indices, shape, values):
        out = np.zeros(shape)
        out[coordinates(indices.reshape(len(indices), out.ndim))] = values
        return out

    return make("sparse_to_dense", reference, indices, shape=shape, values=values)


CASES = [
    *(
        scatter(case, f"scatter_{kind}", normal(4, 2), ROWS, between(0.5, 2, 5, 2) * [1, -1])
        for kind in SCATTERS
    ),
    *(
        scatter(case, f"scatter_nd_{kind}", normal(3, 4, 2), PLACES, normal(3, 2))
        for kind in ("add", "sub", "update")
    ),
    *(
        scatter(variant, f"scatter_{kind}", normal(3), ROWS[:0], normal(0))
        for kind in ("mul", "max", "update")
    ),
    scatter(variant, "scatter_add", normal(4, 2), ROWS[:4].reshape(2, 2), normal()),
    scatter(variant, "scatter_update", integers(0, 9, 4, 2), np.array(-1), integers(0, 9, 2)),
    sparse(case, PLACES, (3, 4), normal(3)),
    sparse(variant, ROWS[:0], 3, normal(0)),
    case("take_along_axis", np.take_along_axis, normal(3, 4), np.array([[0, -1, 3]]), axis=1),
    variant("gather", np.take, normal(3, 4), np.array([-1, 1, 7]), axis=1, mode="clip"),
    variant("gather", np.take, np.zeros((2, 0)), np.zeros((1, 0), "int32"), axis=1),
    case("invert_permutation", np.argsort, np.array([2, 0, 3, 1])),
    variant("invert_permutation", np.argsort, ROWS[:0]),
    *(segments(case, kind, normal(6, 2), IDS) for kind in SEGMENTS),
    *(segments(variant, kind, normal(0, 2), IDS[:0]) for kind in ("mean", "prod", "max")),
    segments(variant, "prod", normal(2, 3), IDS.reshape(2, 3)),
    segments(variant, "min", integers(-9, 9, 6), IDS),
    case("gather_nd", gather_nd, normal(3, 4, 2), np.array([[0, -1], [2, 1], [0, 3]])),
    variant("gather_nd", gather_nd, normal(3, 4), integers(0, 3, 2)),
    variant("gather_nd", gather_nd, normal(3, 4), integers(0, 3, 0, 1)),
]
