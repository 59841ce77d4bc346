"""Mappings for reductions, segments, sorting and counting."""

import math
from typing import Any

import numpy as np

from samediff.core.types import FLOATS, INT32, INT64, DType
from samediff.graph.variable import SDVariable
from samediff.interop.from_tensorflow.arithmetic import divide, wrapped
from samediff.interop.from_tensorflow.sizes import constant, constants, sizes_of
from samediff.interop.from_tensorflow.table import mapping
from samediff.interop.importer import Importer
from samediff.interop.tensor_arrays import fixed_integers


def _axes(im: Importer, x: SDVariable, axes: SDVariable) -> tuple[int, ...]:
    given = constants(im, axes, "the axes")
    return tuple(sorted({np.lib.array_utils.normalize_axis_index(axis, x.ndim) for axis in given}))


def _limit(dtype: DType, which: str) -> Any:
    """Where the search for a maximum ("max") or a minimum starts."""
    if dtype in FLOATS:
        return -math.inf if which == "max" else math.inf
    return np.iinfo(dtype).min if which == "max" else np.iinfo(dtype).max


@mapping("Sum Prod All Any EuclideanNorm")
def reduce(im: Importer, x: SDVariable, axes: SDVariable, *, keep_dims: bool = False) -> SDVariable:
    return wrapped(im, mapping.apply(im, x, _axes(im, x, axes), keep_dims), x.dtype)


@mapping("Max Min")
def extreme(im: Importer, x: SDVariable, axes: SDVariable, *, keep_dims: bool = False) -> Any:
    which, over = im.node.op.lower(), _axes(im, x, axes)
    if any(x.shape[axis] == 0 for axis in over):
        return im.sd.full_like(x.sum(over, keep_dims), _limit(x.dtype, which), x.dtype)
    return getattr(x, which)(over, keep_dims)


@mapping("Mean")
def mean(im: Importer, x: SDVariable, axes: SDVariable, *, keep_dims: bool = False) -> SDVariable:
    over = _axes(im, x, axes)
    if x.dtype in FLOATS:
        return x.mean(over, keep_dims)
    count = im.sd.math.max(im.sd.ones_like(x).sum(over, keep_dims), 1)
    return divide(im, x.sum(over, keep_dims), count).cast_to(x.dtype)


@mapping("ArgMax ArgMin")
def position(im: Importer, x: SDVariable, axis: SDVariable, *, output_type: Any = INT64) -> Any:
    return getattr(x, im.node.op.lower())(constant(im, axis, "the axis"), dtype=output_type)


@mapping("Cumsum Cumprod")
def running(im: Importer, x: Any, axis: Any, *, exclusive: bool = False, reverse: bool = False) -> SDVariable:
    method = getattr(im.sd, im.node.op.lower())
    return wrapped(
        im, method(x, constant(im, axis, "the axis"), exclusive=exclusive, reverse=reverse), x.dtype
    )


mapping.one_to_one("L2Loss InvertPermutation")


# Segments


@mapping("SegmentSum SegmentProd SegmentMax SegmentMin")
def segments(im: Importer, data: SDVariable, ids: SDVariable) -> SDVariable:
    return wrapped(im, mapping.apply(im, data, ids), data.dtype)


@mapping("SegmentMean")
def segment_mean(im: Importer, data: SDVariable, ids: SDVariable) -> SDVariable:
    if data.dtype in FLOATS:
        return im.sd.segment_mean(data, ids)
    counts = im.sd.math.max(im.sd.segment_sum(im.sd.ones_like(data), ids), 1)
    return divide(im, im.sd.segment_sum(data, ids), counts).cast_to(data.dtype)


@mapping("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN")
def sparse_segments(im: Importer, data: Any, rows: Any, ids: Any, *, sparse_gradient: bool = False) -> Any:
    picked = im.sd.gather(data, rows)
    if im.node.op.endswith("Mean"):
        return segment_mean(im, picked, ids)
    total = wrapped(im, im.sd.segment_sum(picked, ids), data.dtype)
    if im.node.op.endswith("Sum"):
        return total
    return total * im.sd.math.rsqrt(im.sd.math.max(im.sd.segment_sum(im.sd.ones_like(picked), ids), 1))


@mapping("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
def unsorted_segments(im: Importer, data: SDVariable, ids: SDVariable, count: SDVariable) -> SDVariable:
    which = im.node.op.removeprefix("UnsortedSegment").lower()
    result = _by_id(im, which, data, ids, count)
    if which in ("sum", "prod"):
        return result
    used = _by_id(im, "max", im.sd.ones_like(data), ids, count) > 0
    return im.sd.where(used, result, im.sd.min_max(data.dtype, "min" if which == "max" else "max"))


def _by_id(im: Importer, which: str, data: SDVariable, ids: SDVariable, count: SDVariable) -> SDVariable:
    # Rows with a negative id are left out: they go to an extra first segment.
    method = getattr(im.sd, f"unsorted_segment_{which}")
    return wrapped(im, method(data, im.sd.math.max(ids, -1) + 1, count.reshape(()) + 1)[1:], data.dtype)


# Counting


@mapping("Bincount")
def bincount(im: Importer, x: SDVariable, size: SDVariable, weights: SDVariable) -> SDVariable:
    values, count = x.reshape(-1), size.reshape(())
    amounts = im.sd.ones_like(values, weights.dtype) if 0 in weights.shape else weights.reshape(-1)
    counts = im.sd.unsorted_segment_sum(amounts, im.sd.math.min(values, count), count + 1)
    return wrapped(im, counts[:-1], weights.dtype)  # the last is of the values that are too large


@mapping("DenseBincount")
def dense_bincount(
    im: Importer, x: Any, size: Any, weights: SDVariable, *, binary_output: bool = False
) -> Any:
    if x.ndim == 2:  # each row has bins of its own
        rows = sizes_of(im, x)[0]
        ids = im.sd.where(x < size, x + size * im.sd.range(rows)[:, None], size * rows)
        counts = bincount(im, im.sd.where(x < 0, x, ids), size * rows, weights).reshape(rows, size)
    else:
        counts = bincount(im, x, size, weights)
    return (counts != 0).cast_to(counts.dtype) if binary_output else counts


@mapping("HistogramFixedWidth")
def histogram(im: Importer, x: Any, limits: SDVariable, bins: SDVariable, *, dtype: Any = INT32) -> Any:
    sd, (low, high) = im.sd, limits.cast_to("float64")
    step = (high - low) / bins
    ids = sd.clip_by_value((x.reshape(-1).cast_to("float64") - low) / step, 0, bins - 1).cast_to(INT32)
    return sd.unsorted_segment_sum(sd.ones_like(ids), ids, bins).cast_to(dtype)


@mapping("Bucketize")
def bucketize(im: Importer, x: SDVariable, *, boundaries: tuple[float, ...]) -> SDVariable:
    return (~(x[..., None] < np.array(boundaries, "float32"))).sum(-1).cast_to(INT32)


@mapping("LowerBound UpperBound")
def bound(im: Importer, rows: SDVariable, values: SDVariable, *, out_type: Any = INT32) -> SDVariable:
    rows, values = rows[:, None, :], values[:, :, None]
    return (rows < values if im.node.op == "LowerBound" else rows <= values).sum(-1).cast_to(out_type)


# Sorting and sets


@mapping("TopKV2", outputs="values indices")
def top_k(im: Importer, x: SDVariable, k: Any, *, sorted: bool = True, index_type: Any = INT32) -> Any:
    return im.sd.nn.top_k(x, k, dtype=index_type)


mapping("TopK", outputs="values indices")(lambda im, x, *, k, sorted=True: top_k(im, x, k))


@mapping("InTopKV2")
def in_top_k(im: Importer, scores: SDVariable, targets: SDVariable, k: Any) -> Any:
    own = im.sd.take_along_axis(scores, targets[:, None], mode="fill", fill_value=math.nan)
    finite = im.sd.math.is_finite
    return ((scores > own).sum(-1) < k) & finite(own[:, 0]) & finite(scores).all(-1)


mapping("InTopK")(lambda im, scores, targets, *, k: in_top_k(im, scores, targets, k))


@mapping("NthElement")
def nth_element(im: Importer, x: SDVariable, n: SDVariable, *, reverse: bool = False) -> SDVariable:
    return im.sd.gather(im.sd.sort(x, descending=reverse), n, -1)


@mapping("Unique UniqueV2", outputs="y idx")
@mapping("UniqueWithCounts UniqueWithCountsV2", outputs="y idx count")
def unique(im: Importer, x: SDVariable, axes: SDVariable | None = None, *, out_idx: Any = INT32) -> Any:
    sd, (axis,) = im.sd, (axes is not None and constants(im, axes, "the axis")) or [0]
    values, first, inverse, counts = sd.unique(x, True, True, True, axis if x.ndim > 1 else None)
    order = sd.argsort(first)  # TensorFlow lists them as they first appear
    positions = sd.gather(sd.argsort(order), inverse)
    return (
        sd.gather(values, order, axis),
        positions.cast_to(out_idx),
        sd.gather(counts, order).cast_to(out_idx),
    )


@mapping("ListDiff", outputs="out idx")
def list_diff(im: Importer, x: SDVariable, y: SDVariable, *, out_idx: Any = INT32) -> Any:
    first, second = fixed_integers(im, x), fixed_integers(im, y)
    if first is not None and second is not None:  # tensordot finds its axes like this
        kept = np.flatnonzero(~np.isin(first, second))
        return im.sd.gather(x, kept), kept.astype(out_idx)
    values, positions = im.sd.list_diff(x, y)
    return values, positions.cast_to(out_idx)
