"""Shape arithmetic in an export, where sizes are symbols. An array that holds some has the dtype object."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from samediff.core.types import INTEGERS, DType
from samediff.graph.nodes import SameDiffOp
from samediff.ops.context import Context
from samediff.ops.invocation import Invocation
from samediff.ops.operands import Kind

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floor_div": operator.floordiv,
    "cast_to": lambda x: x,
}
# The ops that only pick and arrange the elements of their inputs, apart from the indices of `gather`.
_MOVES = {"broadcast_to", "concat", "expand_dims", "gather", "identity", "reshape", "slice", "squeeze"}
_MOVES |= {"stack", "strided_slice", "index", "unstack"}


def holds_symbols(value: Any) -> bool:
    """Whether it is such an array."""
    return isinstance(value, np.ndarray) and value.dtype == object


def as_traced(value: Any, dtype: DType) -> Any:
    """The value, with its symbols replaced by numbers that the exported program works out."""
    if not holds_symbols(value):
        return value
    return jnp.stack([jnp.asarray(size, dtype) for size in value.flat]).reshape(value.shape)


def run_on_symbols(op: SameDiffOp, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
    """The outputs of an op that reads or rearranges symbolic sizes, or None for any other."""
    name = op.op.op_name
    if name in ("shape", "size", "size_at") and any(
        map(jax.export.is_symbolic_dim, shape := inputs[0].shape)
    ):
        sizes = np.fromiter(shape, object)
        axis = op.op.field_values().get("axis")
        return (
            _plain_if_possible(
                sizes if name == "shape" else sizes.prod() if axis is None else sizes[axis], op
            ),
        )
    if not any(map(holds_symbols, inputs)) or any(isinstance(value, jax.core.Tracer) for value in inputs):
        return None
    if name in _ARITHMETIC and op.outputs[0].type.dtype in INTEGERS:
        return (_plain_if_possible(_ARITHMETIC[name](*(np.asarray(x).astype(object) for x in inputs)), op),)
    return _moved(op, inputs) if name in _MOVES else None


def _moved(op: SameDiffOp, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
    """Run the op on the positions of the elements, and then look them up."""
    elements: list[Any] = []
    numbered = list(inputs)
    for number, (value, kind) in enumerate(zip(inputs, op.op.input_kinds, strict=True)):
        if kind not in (Kind.STATIC, Kind.INDEX):
            numbered[number] = len(elements) + np.arange(np.size(value), dtype=np.int32).reshape(
                np.shape(value)
            )
            elements += np.ravel(np.asarray(value)).tolist()
        elif holds_symbols(value):
            return None
    ctx = Context()
    with jax.ensure_compile_time_eval():
        positions = Invocation(op.op, numbered, ctx).run()
    if op.op.field_values().get("mode", "error") != "error" or not all(
        check.passed for check in ctx.effects.checks
    ):
        return None
    return tuple(
        _plain_if_possible(np.fromiter(elements, object)[np.asarray(each)], op) for each in positions
    )


def _plain_if_possible(sizes: Any, op: SameDiffOp) -> Any:
    array = np.empty(np.shape(sizes), object)
    array[...] = sizes
    return (
        array if any(map(jax.export.is_symbolic_dim, array.flat)) else array.astype(op.outputs[0].type.dtype)
    )
