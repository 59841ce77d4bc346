"""A float64 copy of a graph, for finite differences."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from samediff.core import xla
from samediff.core.arrays import fits
from samediff.core.errors import SameDiffError
from samediff.core.types import FLOAT32, FLOAT64, FLOATS, DType, NDArray, TensorType
from samediff.graph.body import Body
from samediff.graph.building import copy_op, derive, make_literal, stand_in
from samediff.graph.nodes import SameDiffOp, Variable
from samediff.graph.walk import ancestors, sources
from samediff.ops import Context, DifferentialFunction, NumPyFunction
from samediff.ops.catalogue.unary import CastTo
from samediff.ops.context import UNUSED_WORDS, RandomSource
from samediff.ops.invocation import Invocation
from samediff.ops.operands import Kind


class Float64Copy:
    """The ops behind `outputs` with every float as float64, and every source as a placeholder.

    `of` maps the original variables to their copies, and `point` the new placeholders to their values.
    Nothing that runs in the copy can change the original.
    """

    def __init__(self, outputs: Sequence[Variable], feeds: Mapping[Variable, NDArray]) -> None:
        ops = ancestors(outputs)
        self.of: dict[Variable, Variable] = {}
        self.point: dict[Variable, NDArray] = {}
        for source in sources(outputs, ops):
            value = np.asarray(feeds[source] if source.value is None else source.value)
            # What steers a shape is never stored to, and its value is needed to infer shapes again.
            real = widened(TensorType(value.shape, value.dtype))
            copy = source if source.steers else stand_in(source, source.name, real)
            self.of[source], self.point[copy] = copy, value.astype(copy.type.dtype, order="C")
        _widen(ops, self.of)


def _widen(ops: Sequence[SameDiffOp], current: dict[Variable, Variable]) -> None:
    """Add the float64 copies of the ops' outputs to `current`, which has those of their sources."""
    for op in ops:
        try:
            copy = copy_op(op, current, _with_float64(op.op))
        except SameDiffError:  # it refuses float64, so it runs in its own dtype between two casts
            copy = copy_op(op, {v: cast(current[v], v.type.dtype) for v in op.needed}, op.op)
        current.update(
            (old, cast(new, widened(new.type).dtype))
            for old, new in zip(op.outputs, copy.outputs, strict=True)
        )


def _widened_body(body: Body) -> Body:
    current = {
        v: stand_in(v, v.name, widened(v.type))
        if v.value is None
        else make_literal(v.value.astype(widened(v.type).dtype), v.name, v.origin)
        for v in sources(body.parameters + body.results, body.ops)
    }
    _widen(body.ops, current)
    return Body(*(tuple(current[v] for v in part) for part in (body.parameters, body.results, body.effects)))


def coarsest_float(op: SameDiffOp, inputs: Sequence[NDArray], training: bool) -> DType:
    """The least precise dtype that an op rounds to, in its forward pass or in its rule."""

    def trace(words: Any) -> Any:
        ctx = Context(training, random=RandomSource(words))
        needs = [
            value.dtype in FLOATS and kind is not Kind.STATIC
            for value, kind in zip(inputs, op.op.input_kinds, strict=True)
        ]
        outputs, pullback = Invocation(op.op, inputs, ctx).run_with_pullback(needs)
        return outputs, pullback([out if out.dtype in FLOATS else None for out in outputs], ctx)

    try:
        with xla.tracing(wide=True):
            program = str(jax.make_jaxpr(trace)(UNUSED_WORDS))
    except Exception:  # a rule that cannot run is reported when it is checked
        program = ""
    dtypes = [np.dtype(name) for name in re.findall(r"new_dtype=(b?float\d+)", program)]
    if isinstance(op.op, NumPyFunction) and _gives_float32_values(op, inputs):
        dtypes.append(FLOAT32)
    dtypes += [variable.type.dtype for variable in (*op.inputs, *op.outputs)]
    return max((FLOAT64, *(d for d in dtypes if d in FLOATS)), key=lambda d: float(jax.numpy.finfo(d).eps))


def _gives_float32_values(op: SameDiffOp, inputs: Sequence[NDArray]) -> bool:
    """Code on the host cannot be looked into, but it shows when its results have only float32's digits."""
    nudged = [value * (1 + 1e-9) if value.dtype == FLOAT64 else value for value in inputs]
    with xla.tracing(wide=True):
        outputs = [
            np.ravel(out) for out in Invocation(op.op, nudged, Context()).run() if out.dtype == FLOAT64
        ]
    values = np.concatenate([np.empty(0), *outputs])
    values = values[np.isfinite(values) & (values != np.round(values))]
    return bool(values.size and fits(values, FLOAT32) and (values == values.astype(FLOAT32)).all())


def widened(tensor_type: TensorType) -> TensorType:
    """The type with float64 in the place of any float."""
    return tensor_type._replace(dtype=FLOAT64) if tensor_type.dtype in FLOATS else tensor_type


def cast(variable: Variable, dtype: DType) -> Variable:
    """The variable in a dtype, by an op that is in no graph."""
    return variable if variable.type.dtype == dtype else derive(CastTo(variable, dtype), variable)


def _with_float64(op: DifferentialFunction[Any]) -> DifferentialFunction[Any]:
    changes: dict[str, Any] = {}
    for name, value in op.field_values().items():
        if isinstance(value, DifferentialFunction):
            changes[name] = _with_float64(value)
        elif isinstance(value, Body):
            changes[name] = _widened_body(value)
        elif isinstance(value, np.dtype) and value in FLOATS:
            changes[name] = FLOAT64
    return op.replace(**changes) if changes else op
