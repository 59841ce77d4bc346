"""Steps that decide a size from data. They run in NumPy, between compiled programs."""

from typing import Any

from samediff.core.types import TensorType
from samediff.ops.function import DifferentialFunction, Out
from samediff.ops.operands import Operand


class SizingStep(DifferentialFunction[Out], register=False):
    """An op whose `forward` sees real values, so that they can decide the sizes of what follows.

    Subclasses declare `output_types`. No gradient flows through them, so they give positions, and leave
    it to other ops to fetch the values there.
    """


class ReadBack(SizingStep):
    """`x`, as a value that can steer shapes although it is computed from data."""

    x: Operand

    def output_types(self, x: TensorType) -> TensorType:
        return x

    def forward(self, x: Any) -> Any:
        return x
