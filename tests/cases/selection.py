"""Cases for the ops whose output size can depend on data."""

import numpy as np

from cases.support import between, case, integers, normal, variant

SPARSE = np.array([[0, 1.5, 0], [-2, 0, np.nan]])
IDS = np.array([3, 0, 3, 1, 0], "int32")
BOXES = np.array([[0, 0, 2, 2], [2.2, 2, 0.2, 0], [5, 5, 6, 6], [0, 1, 2, 3], [9, 9, 9, 9]])
SEGMENTS = {"sum": np.sum, "mean": np.mean, "prod": np.prod, "max": np.max, "min": np.min}


def segments(combine):
    def reference(data, ids):
        empty = np.full(data.shape[1:], float(combine is np.prod))
        rows = [combine(data[ids == n], 0) if n in ids else empty for n in range(ids.max(initial=-1) + 1)]
        return np.reshape(rows, (-1, *data.shape[1:]))

    return reference


def stitch(indices, inputs):
    out = np.zeros((1 + max(ids.max(initial=-1) for ids in indices), *inputs[0].shape[1:]))
    for ids, rows in zip(indices, inputs, strict=True):
        for index in np.ndindex(ids.shape):
            out[ids[index]] = rows[index]
    return out


def confusion(labels, predictions, weights=None, num_classes=4):
    out = np.zeros((num_classes, num_classes), int if weights is None else float)
    np.add.at(out, (labels, predictions), 1 if weights is None else weights)
    return out


def partition(x, partitions, num_partitions):
    return tuple(x[partitions == n] for n in range(num_partitions))


def list_diff(x, y):
    positions = np.array([n for n, value in enumerate(x) if value not in y], int)
    return x[positions], positions


def sequence_mask(lengths, max_len=3, dtype=bool):
    return np.array([[n < length for n in range(max_len)] for length in lengths], dtype)


CASES = [
    case("argwhere", lambda x: np.array([[0, 1], [1, 0], [1, 2]]), SPARSE),
    case("nonzero", lambda x: (np.array([0, 1, 1]), np.array([1, 0, 2])), SPARSE),
    variant("argwhere", lambda x: np.zeros((0, 2), int), np.zeros((2, 3), bool)),
    case("boolean_mask", lambda x, mask, axis: x[:, mask], normal(2, 5), IDS > 0, axis=-1),
    case("unique", np.unique, normal(3, 2)),
    variant(
        "unique", np.unique, integers(0, 4, 3, 3), return_index=True, return_inverse=True, return_counts=True
    ),
    variant("unique", np.unique, integers(0, 2, 2, 7), return_counts=True, axis=-1),
    variant("unique", np.unique, normal(0)),
    case("list_diff", list_diff, normal(4), normal(2)),
    variant("list_diff", list_diff, IDS, IDS[3:]),
    variant("list_diff", list_diff, IDS, IDS),
    case("dynamic_partition", partition, normal(5, 2), IDS, num_partitions=4),
    variant("dynamic_partition", partition, normal(2, 3), integers(0, 2, 2, 3), num_partitions=2),
    case("dynamic_stitch", stitch, [IDS[:2], IDS[2:, None]], [normal(2, 3), normal(3, 1, 3)]),
    variant("dynamic_stitch", stitch, [IDS[:0]], [normal(0, 3)]),
    case("repeat", np.repeat, normal(2, 3), repeats=2, axis=-1),
    variant("repeat", np.repeat, normal(2, 2), repeats=(2, 0, 1, 3)),
    variant("repeat", np.repeat, normal(), repeats=3),
    case("sequence_mask", sequence_mask, IDS),
    variant("sequence_mask", sequence_mask, IDS, max_len=2, dtype="float32"),
    case("confusion_matrix", confusion, IDS, IDS[::-1], between(1, 2, 5)),
    variant("confusion_matrix", confusion, IDS, IDS, num_classes=5),
    variant("confusion_matrix", confusion, IDS[:0], IDS[:0], num_classes=2),
    *(case(f"segment_{name}", segments(f), normal(5, 2), IDS) for name, f in SEGMENTS.items()),
    variant("segment_sum", segments(np.sum), normal(0, 2), IDS[:0]),
    # Box 1 covers 3.6 / 4.4 of its union with box 0, and box 3 a third.
    case(
        "non_max_suppression", lambda *_: np.array([2, 1, 3, 4]), BOXES, np.array([0.5, 0.8, 0.9, 0.4, 0.1])
    ),
    variant(
        "non_max_suppression",
        lambda *_, **__: np.array([0, 2]),
        BOXES,
        np.array([0.9, 0.8, 0.5, 0.7, 0.1]),
        iou_threshold=0.3,
        score_threshold=0.5,
    ),
    variant("non_max_suppression", lambda *_, **__: np.array([0]), BOXES, np.ones(5), max_output_size=1),
]

TESTED_ELSEWHERE = dict.fromkeys(
    [
        "read_back",
        "over_axes",
        "largest",
        *(f"{n}_positions" for n in ("unique", "partition", "absent", "repeated")),
    ],
    "test_data_dependent_sizes.py",
)
