"""The op that changes a stored value."""

import jax.numpy as jnp
from jax import Array

from samediff.core.errors import DTypeError, ShapeError
from samediff.core.types import TensorType, common_dtype
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import ValueOperand


class Assign(DifferentialFunction):
    """Give `value`, and store it in `variable` once a call that needed this op has succeeded.

    Every other op in that call still sees the old value.
    """

    variable: ValueOperand
    value: ValueOperand

    writes = ("variable",)

    def output_types(self, variable: TensorType, value: TensorType) -> None:
        """Refuses a value that the variable cannot hold, and leaves the rest to `forward`."""
        if common_dtype([variable.dtype, value.dtype]) != variable.dtype:
            raise DTypeError(f"The variable cannot hold {value.dtype}. Use .cast_to('{variable.dtype}').")

    def forward(self, variable: Array, value: Array, *, ctx: Context) -> Array:
        if value.shape not in ((), variable.shape):
            raise ShapeError(f"The value must be a scalar or have the shape {list(variable.shape)}.")
        value = jnp.broadcast_to(value, variable.shape)
        ctx.store("variable", value)
        return value
