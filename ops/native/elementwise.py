"""Names that only ND4J has, for elementwise ops that it calls or defines in another way."""

from typing import Any

from samediff.core.errors import ArgumentError, DTypeError
from samediff.core.types import FLOATS
from samediff.ops.catalogue.binary import Div, Eq, Where
from samediff.ops.catalogue.positions import Argwhere
from samediff.ops.catalogue.shapes import ExpandDims
from samediff.ops.function import Run
from samediff.ops.native.table import native

# These take the second operand as a T argument.
SCALAR_FORMS = (
    *(f"{name}_scalar" for name in ("add", "sub", "mul", "div", "rsub", "rdiv", "fmod", "max")),
    *(f"{name}_scalar" for name in ("equals", "notequals")),
    *(f"{name}than{equal}_scalar" for name in ("less", "greater") for equal in ("", "orequal")),
    "scalar_min",
)


@native("divide reversedivide", inputs="x y")
def _binary(run: Run, op: Any, x: Any, y: Any) -> Any:
    if issubclass(op, Div) and not any(getattr(part, "dtype", None) in FLOATS for part in (x, y)):
        raise DTypeError("ND4J truncates a quotient of integers. Cast to a float, or use div or floor_div.")
    return run(op(x, y))


@native(" ".join(SCALAR_FORMS), inputs="x", t="scalar")
def _with_scalar(run: Run, op: Any, x: Any, scalar: float) -> Any:
    whole = scalar.is_integer() and abs(scalar) < 2**63
    if not whole and x.dtype not in FLOATS:
        raise DTypeError(f"ND4J would convert {scalar} to {x.dtype}. Cast the input to a float.")
    return _binary(run, op, x, int(scalar) if whole else scalar)


@native("Where", inputs="condition x? y?")
def _where(run: Run, op: Any, condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None:
        return run(Argwhere(condition))
    if y is None:
        raise ArgumentError("It needs the condition alone, or with both x and y.")
    if condition.ndim == 1:  # a vector chooses whole rows
        condition = run(ExpandDims(condition, tuple(range(1, x.ndim))))
    return run(op(condition, x, y))


@native("leakyreluderivative", inputs="x", t="alpha?")
def _leaky_relu_derivative(run: Run, op: Any, x: Any, **options: float) -> Any:
    return run(Where(run(Eq(x, 0)), 1, run(op(x, **options))))
