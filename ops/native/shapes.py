"""ND4J's layouts for ops that reshape, join, cut and index."""

import dataclasses
from typing import Any

import numpy as np

from samediff.core.errors import ArgumentError
from samediff.core.types import FLOAT32
from samediff.ops.catalogue.indexing import Index
from samediff.ops.catalogue.shapes import Transpose
from samediff.ops.function import Run
from samediff.ops.layouts import decode, layout_from_fields, parse_arguments
from samediff.ops.native.table import LAYOUTS, WITH_AXES, Ints, integers, native

# Its key stays a list even if it has one entry.
_INDEX = layout_from_fields(Index)
LAYOUTS["index"] = dataclasses.replace(_INDEX, groups={**_INDEX.groups, "i": parse_arguments("key*")})


@native("concat", None, "last_input_is_axis", inputs="arrays*", i="axis?", b="last_input_is_axis?")
def _concat(
    run: Run, op: Any, arrays: tuple[Any, ...], axis: int | None = None, last_input_is_axis: bool = False
) -> Any:
    if last_input_is_axis:
        arrays, axis = arrays[:-1], int(np.ravel(arrays[-1])[0])
    if axis is None:
        raise ArgumentError("It needs the axis, as an I argument or as the last input.")
    return run(op(arrays, axis))


@native("reshape", inputs="x shape_array?!", i="order_and_shape?*")
def _reshape(run: Run, op: Any, x: Any, shape_array: Any = None, order_and_shape: Ints = ()) -> Any:
    marker = order_and_shape[0] if order_and_shape[:1] in ((-ord("c"),), (-ord("f"),)) else None
    shape = integers(shape_array, order_and_shape[marker is not None :])
    shape = () if shape is None else shape
    if marker == -ord("f"):
        return run(Transpose(run(op(run(Transpose(x)), shape[::-1]))))
    return run(op(x, shape))


@native("transpose", **WITH_AXES)
def _transpose(run: Run, op: Any, x: Any, axes_array: Any = None, axes: Ints = ()) -> Any:
    return run(op(x, integers(axes_array, axes)))


@native("gather", inputs="x indices? axis_array?!", i="axis? index_list?*", b="check_bounds?")
def _gather(
    run: Run, op: Any, x: Any, indices: Any = None, axis_array: Any = None, axis: int = 0, **rest: Any
) -> Any:
    if indices is None and "index_list" not in rest:
        raise ArgumentError("It needs indices, as an input or as I arguments after the axis.")
    axis = axis if axis_array is None else int(np.ravel(axis_array)[0])
    return run(op(x, rest["index_list"] if indices is None else indices, axis))


@native(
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
    return run(op(indices, depth, axis, on=on, off=off, dtype=dtype))


@native("pad", inputs="x paddings! value_array?!", i="mode", t="value?")
def _pad(
    run: Run, op: Any, x: Any, paddings: Any, mode: int, value_array: Any = None, value: float = 0
) -> Any:
    value = value if value_array is None else np.ravel(value_array)[0].item()
    return run(op(x, paddings, value, decode("mode", mode, ("constant", "reflect", "symmetric"))))


def _lists(given: dict[str, Any], *names: str) -> dict[str, Any]:
    """Lists of integers, from the inputs `<name>_array` or from the I arguments."""
    found = {name: integers(given.get(f"{name}_array"), given.get(name, ())) for name in names}
    if any(values is None for values in found.values()):
        raise ArgumentError(f"It needs {', '.join(names)}, as inputs or as I arguments.")
    return found


@native("slice", inputs="x begin_array?! size_array?!", i="begin?* size?*")
def _slice(run: Run, op: Any, x: Any, **given: Any) -> Any:
    return run(op(x, **_lists(given, "begin", "size")))


@native("update_slice", inputs="x update begin_array?!", i="begin?*")
def _update_slice(run: Run, op: Any, x: Any, update: Any, **given: Any) -> Any:
    return run(op(x, update, **_lists(given, "begin")))


@native(
    "strided_slice",
    inputs="x begin_array?! end_array?! strides_array?!",
    i="begin_mask ellipsis_mask end_mask new_axis_mask shrink_axis_mask begin?* end?* strides?*",
)
def _strided_slice(run: Run, op: Any, x: Any, **given: Any) -> Any:
    masks = {name: value for name, value in given.items() if name.endswith("_mask")}
    return run(op(x, **_lists(given, "begin", "end", "strides"), **masks))


@native("split_v", inputs="x sizes!", i="axis?")
def _split_v(run: Run, op: Any, x: Any, sizes: Ints, axis: int = 0) -> Any:
    return run(op(x, sizes, axis))
