"""Cases for the shapes ops."""

import numpy as np

from cases.support import case, integers, normal

CASES = [
    case("fill", lambda shape, value: np.full(shape, value), shape=(2, 3), value=1.5),
    case("reshape", lambda x, shape: x.reshape(shape), normal(2, 7, 3), shape=(-1, 14)),
    case("flatten_from", lambda x: x.reshape(2, 12), normal(2, 3, 4)),
    case("transpose", np.transpose, normal(2, 3, 4), axes=(1, 2, 0)),
    case("squeeze", np.squeeze, normal(3, 1, 2), axis=1),
    case("broadcast_to", np.broadcast_to, normal(3, 1), shape=(2, 3, 4)),
    case("tile", np.tile, normal(2, 3), reps=(2, 1, 2)),
    case(
        "pad",
        lambda x, padding, value: np.pad(x, padding, constant_values=value),
        normal(2, 3),
        padding=((1, 0), (2, 1)),
        value=7,
    ),
    case(
        "pad",
        lambda x, padding, mode: np.pad(x, padding, mode),
        normal(3, 4),
        padding=((2, 0), (1, 3)),
        mode="symmetric",
    ),
    case("concat", np.concatenate, [normal(2, 3), normal(2, 1)], axis=-1),
    case("stack", np.stack, [normal(2, 3), normal(2, 3)], axis=1),
    case("split", lambda x, parts: tuple(np.split(x, parts)), normal(6, 2), parts=3),
    case(
        "index", lambda x, key: x[-1, ..., None, 3:0:-2], normal(2, 3, 5), key=(-1, "...", None, (3, 0, -2))
    ),
    case("gather", np.take, normal(3, 4), np.array([[0, -1], [0, 2]]), axis=1),
    case("embedding_lookup", lambda table, ids: table[ids], normal(4, 3), integers(0, 4, 2, 5)),
    case("one_hot", lambda indices, depth: np.eye(depth)[indices], integers(0, 4, 5), depth=4),
]
