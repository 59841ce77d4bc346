"""The annotations that mark an op's inputs, and the dtypes that each kind of input takes."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from samediff.core.arrays import as_array, default_dtype, fits, own_dtype, read_numbers
from samediff.core.errors import DTypeError
from samediff.core.types import (
    BOOL,
    FLOAT32,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    DType,
    NDArray,
    common_dtype,
    is_wide,
)


class Kind(enum.Enum):
    """What a field of an op holds."""

    ANY = enum.auto()  # an input, passed as it is
    VALUE = enum.auto()  # converted to one dtype with the op's other inputs of the PROMOTED kinds
    NUMBER = enum.auto()  # likewise, and booleans become int32
    TOTAL = enum.auto()  # likewise, and booleans and integers become int64
    COMPARED = enum.auto()  # like VALUE, and a whole number beside integers is an integer
    FLOAT = enum.auto()  # likewise, and booleans and integers become float32
    INDEX = enum.auto()  # must be an integer
    CONDITION = enum.auto()  # must be a boolean
    STATIC = enum.auto()  # known when compiling, and passed as Python numbers
    DTYPE = enum.auto()  # not an input: an attribute that names a dtype


Operand: TypeAlias = Annotated[Any, Kind.ANY]
ValueOperand: TypeAlias = Annotated[Any, Kind.VALUE]
NumberOperand: TypeAlias = Annotated[Any, Kind.NUMBER]
TotalOperand: TypeAlias = Annotated[Any, Kind.TOTAL]
ComparedOperand: TypeAlias = Annotated[Any, Kind.COMPARED]
FloatOperand: TypeAlias = Annotated[Any, Kind.FLOAT]
IndexOperand: TypeAlias = Annotated[Any, Kind.INDEX]
ConditionOperand: TypeAlias = Annotated[Any, Kind.CONDITION]
StaticOperand: TypeAlias = Annotated[Any, Kind.STATIC]
DTypeAttribute: TypeAlias = Annotated[Any, Kind.DTYPE]

PROMOTED = (Kind.VALUE, Kind.NUMBER, Kind.TOTAL, Kind.COMPARED, Kind.FLOAT)


@dataclass(frozen=True, slots=True)
class Slot:
    """Stands in an op's field for the input at this position."""

    position: int


def map_slots(function: Callable[[int], Any], field: Any) -> Any:
    """The value of a field with `function(position)` in the place of each slot."""
    if isinstance(field, Slot):
        return function(field.position)
    if isinstance(field, tuple):
        return tuple(map_slots(function, item) for item in field)
    return field


def promoted_dtype(kinds: Sequence[Kind], dtypes: Sequence[DType]) -> DType | None:
    """Check the dtypes of an op's inputs, and give the one that its promoted inputs share."""
    for kind, dtype in zip(kinds, dtypes, strict=True):
        if kind is Kind.INDEX and dtype not in INTEGERS:
            raise DTypeError(f"Indices and class labels must be integers, not {dtype}.")
        if kind is Kind.CONDITION and dtype != BOOL:
            raise DTypeError(f"A condition must be bool, not {dtype}. Compare it, as in x != 0.")
    promoted = [dtype for kind, dtype in zip(kinds, dtypes, strict=True) if kind in PROMOTED]
    if not promoted:
        return None
    common = common_dtype(promoted)
    if Kind.FLOAT in kinds and common not in FLOATS:
        return FLOAT32
    if Kind.TOTAL in kinds and common not in FLOATS and not is_wide(common):
        return INT64
    return INT32 if Kind.NUMBER in kinds and common == BOOL else common


def literal_array(value: Any, kind: Kind, beside: Sequence[DType], what: str) -> NDArray:
    """A number or a raw array as an input of an op whose variable inputs have the dtypes `beside`."""
    array = read_numbers(value, what)
    if kind is Kind.INDEX and array.size == 0:
        return array.astype(INT32)
    if kind in (Kind.INDEX, Kind.CONDITION):
        return as_array(array, what, default_dtype(array))
    floats = [dtype for dtype in beside if dtype in FLOATS]
    if floats and (kind is not Kind.ANY or array.dtype in FLOATS):
        return as_array(array, what, floats[0])
    if not beside or kind is Kind.ANY:
        return as_array(value, what)
    # As float32, 1.7e9 would equal its integer neighbours.
    whole = array.dtype.kind in "iu" or kind is Kind.COMPARED
    if whole and beside[0] in INTEGERS and fits(array, beside[0]):
        return array.astype(beside[0])
    return as_array(array, what, default_dtype(array) if array.dtype in FLOATS else own_dtype(value, array))
