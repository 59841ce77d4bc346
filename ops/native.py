"""ND4J's argument orders, for the ops where they differ from the order of our fields.

Each function takes ND4J's arguments by name, and computes the result with our ops.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from samediff.core.errors import ArgumentError, ShapeError
from samediff.core.types import FLOAT32, INT64
from samediff.ops import registry
from samediff.ops.catalogue.binary import Mul, Where
from samediff.ops.catalogue.indexing import ELLIPSIS, Index
from samediff.ops.catalogue.linalg import BiasAdd
from samediff.ops.catalogue.shapes import (
    BroadcastTo,
    ExpandDims,
    Fill,
    Pad,
    Reshape,
    Reverse,
    Squeeze,
    Transpose,
)
from samediff.ops.foreign import FOREIGN_NAMES
from samediff.ops.function import Run
from samediff.ops.layouts import Layout, decode, layout_from_fields, parse_arguments
from samediff.ops.registry import OpClass

Build: TypeAlias = Callable[..., Any]
Ints: TypeAlias = tuple[int, ...]

_LAYOUTS: dict[str, Layout] = {}
_OUR_NAMES = {native: ours for ours, names in FOREIGN_NAMES.items() for native in names.native}
# ND4J's forms of these ops that take the second operand as a T argument.
SCALAR_FORMS = {
    **{f"{name}_scalar": name for name in ("add", "sub", "mul", "div")},
    "fmod_scalar": "mod",
    "equals_scalar": "eq",
    "notequals_scalar": "neq",
    "lessthan_scalar": "lt",
    "lessthanorequal_scalar": "lte",
    "greaterthan_scalar": "gt",
    "greaterthanorequal_scalar": "gte",
}


class Entry(NamedTuple):
    """An op as it is called by name."""

    name: str
    op_class: OpClass
    layout: Layout


def look_up(op: str | OpClass) -> Entry:
    """The op with this name, ours or ND4J's, or of this class."""
    if isinstance(op, str):
        if op in SCALAR_FORMS:
            return Entry(op, registry.find_op(SCALAR_FORMS[op]), _LAYOUTS[op])
        op = registry.find_any_op(_OUR_NAMES.get(op, op))
    if not isinstance(op, type) or not hasattr(op, "op_name"):
        raise ArgumentError(f"Expected the name or the class of an op, but got {op!r}.")
    return _entry(registry.latest(op))


def _make_entry(op_class: OpClass) -> Entry:
    native = None if registry.defined_in(op_class) else _LAYOUTS.get(op_class.op_name)
    return Entry(op_class.op_name, op_class, native or layout_from_fields(op_class))


_entry: Callable[[Any], Entry] = functools.cache(_make_entry)


def _native(names: str, variable_outputs: bool = False, /, **groups: str) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        layout = Layout(
            {group: parse_arguments(text) for group, text in groups.items()}, build, variable_outputs
        )
        _LAYOUTS.update(dict.fromkeys(names.split(), layout))
        return build

    return register


@_native(" ".join(SCALAR_FORMS), inputs="x", t="scalar")
def _with_scalar(run: Run, op: Any, x: Any, scalar: float) -> Any:
    return run(op(x, int(scalar) if scalar.is_integer() and abs(scalar) < 2**63 else scalar))


_WINDOW = "kernel_h kernel_w stride_h stride_w pad_h pad_w dilation_h dilation_w same"


def _window(given: dict[str, int]) -> dict[str, Any]:
    padding = "same" if decode("same", given["same"], (False, True)) else (given["pad_h"], given["pad_w"])
    data_format = decode("channels_last", given.get("channels_last", 0), ("NCHW", "NHWC"))
    return {
        "stride": (given["stride_h"], given["stride_w"]),
        "dilation": (given["dilation_h"], given["dilation_w"]),
        "padding": padding,
        "data_format": data_format,
    }


@_native("conv2d depthwise_conv2d", inputs="x weights bias?", i=f"{_WINDOW} channels_last? weights_format?")
def _convolution(run: Run, op: Any, x: Any, weights: Any, bias: Any = None, **given: int) -> Any:
    layout = decode("weights_format", given.get("weights_format", 0), ("YXIO", "OIYX", "OYXI"))
    weights = run(Transpose(weights, tuple(map(layout.index, "YXIO"))))
    kernel = given["kernel_h"], given["kernel_w"]
    if any(stated > 0 and stated != size for stated, size in zip(kernel, weights.shape, strict=False)):
        raise ShapeError(f"The kernel is given as {kernel}, but the weights have {weights.shape[:2]}.")
    return run(op(x, weights, bias, **_window(given)))


@_native("max_pooling2d avg_pooling2d", inputs="x", i=f"{_WINDOW} count_padding channels_last?")
def _pooling(run: Run, op: Any, x: Any, **given: int) -> Any:
    options = _window(given)
    if op.op_name == "avg_pooling2d":
        options["count_padding"] = decode("count_padding", given["count_padding"], (False, True))
    return run(op(x, (given["kernel_h"], given["kernel_w"]), **options))


@_native("matmul", inputs="a b", i="transpose_a? transpose_b? transpose_result?", t="alpha? beta?")
def _matmul(run: Run, op: Any, a: Any, b: Any, alpha: float = 1, beta: float = 0, **transposes: int) -> Any:
    if beta:
        raise ArgumentError("beta must be 0: an op never reads what its output array held before.")
    out = run(op(a, b, bool(transposes.get("transpose_a")), bool(transposes.get("transpose_b"))))
    if transposes.get("transpose_result") and out.ndim > 1:
        out = run(Transpose(out, (*range(out.ndim - 2), out.ndim - 1, out.ndim - 2)))
    return out if alpha == 1 else run(Mul(out, alpha))


def _axes(axes_array: Any, axes: Ints) -> Ints | None:
    """ND4J takes axes from an input or from I arguments, and reads an empty list as all of them."""
    if axes_array is None:
        return axes or None
    values = np.ravel(axes_array)
    if axes or (values.size and values.dtype.kind != "i"):
        raise ArgumentError("Its second input must be integers, and stands in the place of the I arguments.")
    return tuple(values.tolist()) or None


_REDUCED = {"inputs": "x axes_array?!", "i": "axes?*"}


@_native(
    "sum mean max min prod norm1 norm2 squared_norm logsumexp", **_REDUCED, b="keepdims?", t="keepdims_t?"
)
@_native(
    "variance standard_deviation",
    **_REDUCED,
    b="keepdims? bias_corrected?",
    t="keepdims_t? bias_corrected_t?",
)
def _reduction(run: Run, op: Any, x: Any, axes_array: Any = None, axes: Ints = (), **flags: float) -> Any:
    keepdims, corrected = (flags.get(name, flags.get(f"{name}_t")) for name in ("keepdims", "bias_corrected"))
    return run(op(x, _axes(axes_array, axes), bool(keepdims), **({"ddof": 1} if corrected else {})))


def _merge_axes(run: Run, x: Any, axes: Ints | None) -> tuple[Any, list[int], list[int]]:
    """`x` with `axes` merged into a last axis, then the axes that were kept and those that were merged."""
    merged = sorted(np.lib.array_utils.normalize_axis_tuple(axes or tuple(range(x.ndim)), x.ndim))
    kept = [axis for axis in range(x.ndim) if axis not in merged]
    shape = (*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in merged))
    return run(Reshape(run(Transpose(x, (*kept, *merged))), shape)), kept, merged


@_native("argmax argmin", **_REDUCED, b="keepdims?", d="dtype?")
def _position(
    run: Run,
    op: Any,
    x: Any,
    axes_array: Any = None,
    axes: Ints = (),
    keepdims: bool = False,
    dtype: Any = INT64,
) -> Any:
    rows, _, merged = _merge_axes(run, x, _axes(axes_array, axes))
    out = run(op(rows, -1, dtype=dtype))
    return run(ExpandDims(out, tuple(merged))) if keepdims else out


@_native("cumsum cumprod", inputs="x axes_array?!", i="exclusive reverse axes?*")
def _cumulative(
    run: Run, op: Any, x: Any, exclusive: int, reverse: int, axes_array: Any = None, axes: Ints = ()
) -> Any:
    rows, kept, merged = _merge_axes(run, x, _axes(axes_array, axes))
    rows = run(Reverse(rows, -1)) if reverse else rows
    if exclusive:
        padded = run(Pad(rows, ((0, 0),) * len(kept) + ((1, 0),), int(op.op_name == "cumprod")))
        rows = run(Index(padded, (ELLIPSIS, (None, -1, None))))
    rows = run(op(rows, -1))
    rows = run(Reverse(rows, -1)) if reverse else rows
    return _unmerged(run, rows, x, [*kept, *merged])


@_native("concat", inputs="arrays*", i="axis?", b="last_input_is_axis?")
def _concat(
    run: Run, op: Any, arrays: tuple[Any, ...], axis: int | None = None, last_input_is_axis: bool = False
) -> Any:
    if last_input_is_axis:
        arrays, axis = arrays[:-1], int(np.ravel(arrays[-1])[0])
    if axis is None:
        raise ArgumentError("It needs the axis, as an I argument or as the last input.")
    return run(op(arrays, axis))


@_native("reshape", inputs="x shape_array?!", i="order_and_shape?*")
def _reshape(run: Run, op: Any, x: Any, shape_array: Any = None, order_and_shape: Ints = ()) -> Any:
    marker = order_and_shape[0] if order_and_shape[:1] in ((-ord("c"),), (-ord("f"),)) else None
    shape = _axes(shape_array, order_and_shape[marker is not None :]) or ()
    if marker == -ord("f"):
        return run(Transpose(run(op(run(Transpose(x)), shape[::-1]))))
    return run(op(x, shape))


@_native("transpose", **_REDUCED)
def _transpose(run: Run, op: Any, x: Any, axes_array: Any = None, axes: Ints = ()) -> Any:
    return run(op(x, _axes(axes_array, axes)))


@_native("gather", inputs="x indices? axis_array?!", i="axis? index_list?*", b="check_bounds?")
def _gather(
    run: Run, op: Any, x: Any, indices: Any = None, axis_array: Any = None, axis: int = 0, **rest: Any
) -> Any:
    if indices is None and "index_list" not in rest:
        raise ArgumentError("It needs indices, as an input or as I arguments after the axis.")
    axis = axis if axis_array is None else int(np.ravel(axis_array)[0])
    return run(op(x, rest["index_list"] if indices is None else indices, axis))


@_native(
    "one_hot",
    inputs="indices depth_array?! on_array?! off_array?!",
    i="axis? depth?",
    t="on? off?",
    d="dtype?",
)
def _one_hot(run: Run, op: Any, indices: Any, axis: int = -1, dtype: Any = FLOAT32, **given: Any) -> Any:
    depth, on, off = (
        np.asarray(given.get(f"{name}_array", given.get(name, default))).item()
        for name, default in (("depth", None), ("on", 1), ("off", 0))
    )
    hot = run(op(indices, depth, axis, dtype="bool"))
    return run(Where(hot, run(Fill((), on, dtype)), run(Fill((), off, dtype))))


@_native("pad", inputs="x paddings! value_array?!", i="mode", t="value?")
def _pad(
    run: Run, op: Any, x: Any, paddings: Any, mode: int, value_array: Any = None, value: float = 0
) -> Any:
    value = value if value_array is None else np.ravel(value_array)[0].item()
    return run(op(x, paddings, value, decode("mode", mode, ("constant", "reflect", "symmetric"))))


@_native("bias_add", inputs="x bias", b="channels_first?")
def _bias_add(run: Run, op: Any, x: Any, bias: Any, channels_first: bool = False) -> Any:
    return run(op(x, bias, 1 if channels_first else -1))


@_native("batch_norm", inputs="x mean variance gain? bias?", i="has_gain has_bias axes?*", t="epsilon")
def _batch_norm(
    run: Run, op: Any, x: Any, mean: Any, variance: Any, epsilon: float, axes: Ints = (-1,), **given: Any
) -> Any:
    arrays = [given[name] for name in ("gain", "bias") if name in given]
    if len(arrays) != bool(given["has_gain"]) + bool(given["has_bias"]):
        raise ArgumentError(f"has_gain and has_bias do not agree with the {3 + len(arrays)} inputs.")
    gain, bias = (arrays.pop(0) if given[flag] else None for flag in ("has_gain", "has_bias"))
    rows, kept, merged = _merge_axes(run, x, axes)
    vectors = [None if part is None else run(Reshape(part, (-1,))) for part in (mean, variance, gain, bias)]
    return _unmerged(run, run(op(rows, *vectors, axis=-1, epsilon=epsilon)), x, [*kept, *merged])


def _unmerged(run: Run, rows: Any, x: Any, order: list[int]) -> Any:
    """Undo `_merge_axes` of `x`."""
    moved = run(Reshape(rows, tuple(x.shape[axis] for axis in order)))
    return run(Transpose(moved, tuple(map(order.index, range(x.ndim)))))


@_native("layer_norm", inputs="x gain bias?", i="axes*", b="channels_first?")
def _layer_norm(
    run: Run, op: Any, x: Any, gain: Any, axes: Ints, bias: Any = None, channels_first: bool = True
) -> Any:
    rows, kept, merged = _merge_axes(run, x, axes)
    out = _unmerged(run, run(op(rows, np.ones(rows.shape[-1], "int32"))), x, [*kept, *merged])
    axis = 1 if channels_first else x.ndim - 1
    if gain.shape != x.shape[axis : axis + 1]:
        raise ShapeError(f"The gain must be a vector along axis {axis}; see channels_first.")
    out = run(Mul(out, run(Reshape(gain, (-1,) + (1,) * (x.ndim - 1 - axis)))))
    return out if bias is None else run(BiasAdd(out, bias, axis))


@_native("dot_product_attention", True, inputs="q k v mask?", i="scaled return_weights")
def _attention(
    run: Run, op: Any, q: Any, k: Any, v: Any, scaled: int, return_weights: int, mask: Any = None
) -> Any:
    """ND4J's arrays are [batch, heads (optional), features, time], and its mask is [batch, key time]."""
    has_heads = q.ndim == 4
    q, k, v = (run(Transpose(x if has_heads else run(ExpandDims(x, 1)), (0, 3, 1, 2))) for x in (q, k, v))
    mask = None if mask is None else run(ExpandDims(mask, (1, 2)))
    values = [v]
    if return_weights:  # attending to an identity matrix gives the weights
        keys = k.shape[1]
        values.append(run(BroadcastTo(np.eye(keys, dtype="int32")[:, None], (*k.shape[:3], keys))))
    outputs = [
        run(Transpose(run(op(q, k, x, mask, scale=None if scaled else 1.0)), (0, 2, 3, 1))) for x in values
    ]
    return tuple(out if has_heads else run(Squeeze(out, 1)) for out in outputs)


_WEIGHTED = {"inputs": "predictions weights labels", "i": "reduction"}


@_native("mean_squared_error absolute_difference hinge_loss", **_WEIGHTED)
@_native("huber_loss", **_WEIGHTED, t="delta?")
@_native("log_loss", **_WEIGHTED, t="epsilon?")
@_native("sigmoid_cross_entropy softmax_cross_entropy", **_WEIGHTED, t="label_smoothing?")
def _loss(
    run: Run, op: Any, predictions: Any, weights: Any, labels: Any, reduction: int, **options: float
) -> Any:
    names = ("none", "sum", "mean_by_weight", "mean_by_nonzero_weight_count")
    if op.over_classes and weights.ndim == labels.ndim and weights.shape[-1] == 1:
        weights = run(Squeeze(weights, -1))
    return run(op(labels, predictions, weights, reduction=decode("reduction", reduction, names), **options))


@_native("sparse_softmax_cross_entropy", inputs="labels logits")
def _sparse_loss(run: Run, op: Any, labels: Any, logits: Any) -> Any:
    return run(op(labels, logits, reduction="none"))
