"""Cases for the shapes ops."""

import numpy as np

from cases.support import case, integers, normal, variant

TESTED_ELSEWHERE = dict.fromkeys(
    [
        *("uniform", "normal", "log_normal", "normal_truncated", "exponential", "gamma"),
        *("bernoulli", "binomial", "poisson", "integers", "categorical", "shuffle"),
    ],
    "test_random.py",
)


def block(begin, size):
    return tuple(slice(b, None if s == -1 else b + s) for b, s in zip(begin, size, strict=False))


def update_slice(x, update, begin):
    out = x.copy()
    out[block(begin, update.shape)] = update
    return out


def reverse_sequence(x, lengths, seq_axis, batch_axis):
    out = x.copy()
    for row, length in zip(np.moveaxis(out, (batch_axis, seq_axis), (0, 1)), lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    return out


def argsort(x, axis=-1, descending=False):
    return np.argsort(-x if descending else x, axis, stable=True)


def top_k(x, k, axis=-1):
    indices = argsort(x, axis, descending=True).take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def arange(start, stop=None, step=1):
    return np.arange(start, stop, step)


CASES = [
    case("size_at", lambda x, axis: np.size(x, axis), normal(2, 3), axis=-1),
    case("rank", np.ndim, normal(2, 3)),
    case("zeros", np.zeros, shape=(2, 3)),
    case("ones", np.ones, shape=2, dtype="int64"),
    case("full_like", lambda x, value: np.full_like(x, value), normal(2, 3), value=0.1),
    variant("ones_like", np.ones_like, normal(2, 3), dtype="int32"),
    case("min_max", lambda dtype, which: np.int16(-32768), dtype="int16", which="min"),
    case("range", arange, start=9, stop=-2, step=-3),
    variant("range", arange, start=0.5, stop=2, step=0.25),
    variant("range", arange, start=0),
    case("linspace", np.linspace, normal(), normal(2), num=4),
    variant("linspace", np.linspace, normal(), normal(), num=1),
    variant("linspace", np.linspace, normal(), normal(), num=0, endpoint=False),
    case("meshgrid", lambda inputs: np.meshgrid(*inputs), [normal(2), normal(3), normal(4)]),
    variant(
        "meshgrid",
        lambda v, indexing: np.meshgrid(*v, indexing=indexing),
        [normal(2), normal(0)],
        indexing="ij",
    ),
    case("moveaxis", np.moveaxis, normal(2, 3, 4), source=0, destination=-1),
    case("swapaxes", np.swapaxes, normal(2, 3, 4), axis1=0, axis2=-1),
    case("flatten", lambda inputs: np.hstack([x.ravel() for x in inputs]), [normal(2, 3), normal()]),
    case("roll", np.roll, normal(3, 4), np.array([-1, 6]), axis=(0, -1)),
    variant("roll", np.roll, normal(3, 4), np.array(5)),
    variant("roll", np.roll, normal(0, 4), np.array(1), axis=0),
    case(
        "reverse_sequence", reverse_sequence, normal(4, 2, 3), np.array([4, 0, 3]), seq_axis=0, batch_axis=-1
    ),
    case("split_v", lambda x, sizes, axis: np.split(x, [2, 2], axis), normal(2, 7), sizes=(2, 0, 5), axis=-1),
    variant("split_v", lambda x, sizes: np.split(x, [3]), normal(4), sizes=(-1, 1)),
    case("unstack", lambda x, axis, num: tuple(x.T), normal(2, 3), axis=-1, num=3),
    case(
        "slice", lambda x, begin, size: x[block(begin, size)], normal(4, 5, 2), np.array([1, 2]), size=(3, 2)
    ),
    variant("slice", lambda x, begin, size: x[block(begin, size)], normal(4, 5), begin=(4, 1), size=(-1, -1)),
    case("update_slice", update_slice, normal(4, 5), normal(2, 3), np.array([2, 1])),
    case(
        "strided_slice",
        lambda x, **options: x[-1, ..., None, :0:-2],
        normal(2, 3, 5),
        begin=(-1, 0, 0, 1),
        end=(0, 0, 0, 0),
        strides=(1, 1, 1, -2),
        shrink_axis_mask=1,
        ellipsis_mask=2,
        new_axis_mask=4,
        begin_mask=8,
    ),
    variant("strided_slice", lambda x, **_: x[1:, :-1], normal(3, 4), begin=(1, 0), end=(0, -1), end_mask=1),
    case("sort", np.sort, normal(3, 4), axis=0),
    variant("sort", lambda x, **_: -np.sort(-x, None), normal(3, 2), axis=None, descending=True),
    variant("sort", np.sort, normal(2, 0)),
    case("argsort", argsort, integers(0, 3, 2, 9), descending=True),
    case("top_k", top_k, normal(5, 3), k=2, axis=0),
    variant("top_k", top_k, integers(0, 3, 2, 9), k=4),
    variant("top_k", top_k, normal(2, 3), k=0),
    case("searchsorted", np.searchsorted, np.array([0, 1, 1, 3]), integers(-1, 5, 2, 4), side="right"),
    variant("searchsorted", np.searchsorted, normal(0), normal(2)),
    *(
        variant(
            "pad", lambda x, padding, mode: np.pad(x, padding, mode), normal(3), padding=(4, 1), mode=mode
        )
        for mode in ("edge", "wrap")
    ),
    variant("fill", lambda shape, value: np.full(shape, value), shape=(2, 3), value=normal(3)),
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
