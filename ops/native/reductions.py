"""ND4J's layouts for reductions, running totals and products of arrays."""

from typing import Any

from samediff.core.errors import ArgumentError
from samediff.core.types import INT64
from samediff.ops.catalogue.shapes import FlattenFrom, Reshape, Transpose
from samediff.ops.function import Run
from samediff.ops.native.table import WITH_AXES, Ints, integers, native, sizes, sorted_axes


@native(
    "sum mean max min prod norm1 norm2 squared_norm amax amin amean logsumexp moments",
    **WITH_AXES,
    b="keepdims?",
    t="keepdims_t?",
)
@native(
    "variance standard_deviation",
    **WITH_AXES,
    b="keepdims? bias_corrected?",
    t="keepdims_t? bias_corrected_t?",
)
def _reduction(run: Run, op: Any, x: Any, axes_array: Any = None, axes: Ints = (), **flags: float) -> Any:
    keepdims, corrected = (flags.get(name, flags.get(f"{name}_t")) for name in ("keepdims", "bias_corrected"))
    return run(op(x, integers(axes_array, axes), bool(keepdims), **({"ddof": 1} if corrected else {})))


@native("argmax argmin", **WITH_AXES, b="keepdims?", d="dtype?")
def _position(
    run: Run,
    op: Any,
    x: Any,
    axes_array: Any = None,
    axes: Ints = (),
    keepdims: bool = False,
    dtype: Any = INT64,
) -> Any:
    return run(op(x, sorted_axes(x, integers(axes_array, axes)), keepdims, dtype=dtype))


@native("cumsum cumprod", inputs="x axes_array?!", i="exclusive reverse axes?*")
def _cumulative(
    run: Run, op: Any, x: Any, exclusive: int, reverse: int, axes_array: Any = None, axes: Ints = ()
) -> Any:
    """Several axes are scanned as one, and the shape is kept."""
    merged = sorted_axes(x, integers(axes_array, axes))
    order = (*(axis for axis in range(x.ndim) if axis not in merged), *merged)
    moved, kept = run(Transpose(x, order)), x.ndim - len(merged)
    totals = run(op(run(FlattenFrom(moved, kept)), -1, exclusive=bool(exclusive), reverse=bool(reverse)))
    return run(
        Transpose(
            run(Reshape(totals, sizes(run, moved, range(x.ndim)))), tuple(map(order.index, range(x.ndim)))
        )
    )


@native("matmul", inputs="a b", i="transpose_a? transpose_b? transpose_result?", t="alpha? beta?")
def _matmul(run: Run, op: Any, a: Any, b: Any, alpha: float = 1, beta: float = 0, **transposes: int) -> Any:
    if beta:
        raise ArgumentError("beta must be 0: an op never reads what its output array held before.")
    return run(op(a, b, alpha=alpha, **{name: bool(flag) for name, flag in transposes.items()}))


@native("tensor_mmul", inputs="a b", i="count axes_count_axes*")
def _tensordot(run: Run, op: Any, a: Any, b: Any, count: int, axes_count_axes: Ints) -> Any:
    if len(axes_count_axes) != 2 * count + 1 or axes_count_axes[count] != count:
        raise ArgumentError("Its I arguments are a count, that many axes of a, the count, and the axes of b.")
    return run(op(a, b, (axes_count_axes[:count], axes_count_axes[count + 1 :])))
