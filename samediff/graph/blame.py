"""Turns a failure inside an op into an error about the user's names and defining line."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from samediff.core.errors import DTypeError, GraphError, SameDiffError, ShapeError
from samediff.graph.nodes import SameDiffOp
from samediff.ops import registry
from samediff.ops.backward import Backward


def describe(op: SameDiffOp, values: Sequence[Any] | None = None) -> str:
    """An op with its inputs. `values` supplies the sizes that the inputs really have."""
    if isinstance(op.op, Backward):
        forward = op.inputs[len(op.op.inputs)].producer
        if forward is not None:
            return f"the gradient of {describe(forward)}"
    shown = [repr(variable) for variable in op.inputs]
    for position, value in enumerate(values or ()):
        variable = op.inputs[position]
        if None in variable.type.shape:
            shown[position] = f"{variable.name!r} {variable.type._replace(shape=value.shape)}"
    label = op.op.op_name if op.name == op.op.op_name else f"{op.op.op_name} {op.name!r}"
    return f"{label} of {', '.join(shown)}" if shown else label


def about(op: SameDiffOp, problem: str, values: Sequence[Any] | None = None) -> str:
    """The text of an error about `op`."""
    return f"In {describe(op, values)}:\n  {problem}\n  defined at {op.origin}"


@contextlib.contextmanager
def blaming(op: SameDiffOp, values: Sequence[Any] | None = None) -> Iterator[None]:
    """Raise whatever goes wrong inside as an error about `op`."""
    try:
        yield
    except Exception as error:
        inner = op.op.op if isinstance(op.op, Backward) else op.op
        # The frames inside an op help only those who wrote it.
        cause = error if registry.defined_in(type(inner)) else None
        problem = str(error).partition("\n--------------------")[0] or type(error).__name__
        raise _error_class(error)(about(op, problem, values)) from cause


def _error_class(error: Exception) -> type[SameDiffError]:
    if isinstance(error, SameDiffError):
        return type(error)
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return GraphError
    if isinstance(error, TypeError) and "dtype" in str(error):
        return DTypeError
    # JAX reports shapes that do not fit as any of these.
    return ShapeError if isinstance(error, TypeError | ValueError | IndexError) else GraphError
