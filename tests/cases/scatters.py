"""Cases for the ops that gather, scatter and combine rows by index."""

import numpy as np

from cases.support import case, integers, normal, variant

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


CASES = [
    *(segments(case, kind, normal(6, 2), IDS) for kind in SEGMENTS),
    *(segments(variant, kind, normal(0, 2), IDS[:0]) for kind in ("mean", "prod", "max")),
    segments(variant, "prod", normal(2, 3), IDS.reshape(2, 3)),
    segments(variant, "min", integers(-9, 9, 6), IDS),
    case("gather_nd", gather_nd, normal(3, 4, 2), np.array([[0, -1], [2, 1], [0, 3]])),
    variant("gather_nd", gather_nd, normal(3, 4), integers(0, 3, 2)),
    variant("gather_nd", gather_nd, normal(3, 4), integers(0, 3, 0, 1)),
]
