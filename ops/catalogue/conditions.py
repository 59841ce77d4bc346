"""Ops that test elements, and count, find or replace those that pass."""

import dataclasses
import typing
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
from jax import Array

from samediff.core.errors import ArgumentError, DTypeError, require_choice
from samediff.core.types import BOOL, FLOAT32, FLOATS, INT64
from samediff.ops.catalogue.binary import Where
from samediff.ops.catalogue.formulas import AxisTuple, as_rows, axes_of, count
from samediff.ops.catalogue.reductions import Axes, Reduction, tally
from samediff.ops.catalogue.unary import Elementwise
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction, Run
from samediff.ops.operands import ComparedOperand, DTypeAttribute, NumberOperand, Operand, ValueOperand

Condition: TypeAlias = Literal[
    "eq", "neq", "lt", "lte", "gt", "gte", "abs_lt", "abs_lte", "abs_gt", "abs_gte", "close", "not_close",
    "nan", "infinite", "finite", "not_finite",
]  # fmt: skip

_TOLERANCE = 1e-5


def _close(x: Array, value: Array) -> Array:
    return (x == value) | (jnp.abs(x - value) <= _TOLERANCE) if x.dtype in FLOATS else x == value


_COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": jnp.equal,
    "neq": jnp.not_equal,
    "lt": jnp.less,
    "lte": jnp.less_equal,
    "gt": jnp.greater,
    "gte": jnp.greater_equal,
    "close": _close,
    "not_close": lambda x, value: ~_close(x, value),
}
_PROPERTIES: dict[str, Callable[[Array], Array]] = {
    "nan": jnp.isnan,
    "infinite": jnp.isinf,
    "finite": jnp.isfinite,
    "not_finite": lambda x: ~jnp.isfinite(x),
}


def _matches(x: Array, condition: str, value: Array | None) -> Array:
    require_choice("condition", condition, typing.get_args(Condition))
    if condition in _PROPERTIES:
        if value is not None:
            raise ArgumentError(f"The condition {condition!r} takes no value. Give axis= by name.")
        return _PROPERTIES[condition](x)
    if value is None:
        raise ArgumentError(f"The condition {condition!r} needs a value to compare with.")
    compare = _COMPARISONS[condition.removeprefix("abs_")]
    if not condition.startswith("abs_"):
        return compare(x, value)
    # The absolute value of the lowest integer wraps around, though it is above every other.
    return jnp.where(jnp.abs(x) < 0, condition.startswith("abs_g"), compare(jnp.abs(x), value))


class Matching(DifferentialFunction, register=False):
    """An op that tests the elements of `x`."""

    x: ComparedOperand
    condition: Condition
    value: ComparedOperand | None = None


class MatchCondition(Matching):
    """Whether each element meets `condition`, as in `match_condition(x, "gt", 0.5)`.

    "eq", "neq", "lt", "lte", "gt" and "gte" compare `x` with `value`, which broadcasts. "abs_lt", "abs_lte",
    "abs_gt" and "abs_gte" compare `abs(x)` with it. "close" and "not_close" allow a difference of 1e-5.
    "nan", "infinite", "finite" and "not_finite" take no value.
    """

    elementwise = True

    def forward(self, x: Array, value: Array | None) -> Array:
        return _matches(x, self.condition, value)


class MatchingReduction(Matching, register=False):
    """Gives one integer for the matches over `axis`."""

    axis: Axes = None
    keepdims: bool = False
    dtype: DTypeAttribute = dataclasses.field(default=INT64, kw_only=True)

    def forward(self, x: Array, value: Array | None, *, ctx: Context) -> Array:
        matches = _matches(x, self.condition, value)
        axes = axes_of(matches, self.axis)
        found = self.summary(as_rows(matches, axes))
        return tally(jnp.expand_dims(found, axes if self.keepdims else ()), self.dtype, ctx)

    def summary(self, rows: Array) -> Array:
        """The integer for each row of matches."""
        raise NotImplementedError


class MatchConditionCount(MatchingReduction):
    """The number of elements over `axis` that meet a condition of `match_condition`."""

    def summary(self, rows: Array) -> Array:
        return rows.sum(-1)


class LastIndex(MatchingReduction):
    """The position along `axis` of the last element that meets a condition of `sd.match_condition`, or -1.

    Several axes, or all for None, count as one flattened axis.
    """

    def summary(self, rows: Array) -> Array:
        if self.dtype.kind != "i":
            raise DTypeError(
                f"The dtype must be a signed integer, to hold -1 for no match; not {self.dtype}."
            )
        return jnp.where(rows, jnp.arange(rows.shape[-1]), -1).max(-1, initial=-1)


class FirstIndex(LastIndex):
    """The position along `axis` of the first element that meets a condition of `sd.match_condition`, or -1.

    Several axes, or all for None, count as one flattened axis.
    """

    def summary(self, rows: Array) -> Array:
        from_end = super().summary(rows[..., ::-1])
        return jnp.where(from_end < 0, -1, rows.shape[-1] - 1 - from_end)


class ReplaceWhere(Elementwise):
    """`x` with `replacement` where it meets a condition of `match_condition`: `replace_where(x, 0, "nan")`.

    What is replaced adds exactly zero to gradients, as in `where`.
    """

    x: ValueOperand
    replacement: ValueOperand
    condition: Condition
    value: ComparedOperand | None = None

    def compose(self, run: Run) -> Any:
        return run(Where(run(MatchCondition(self.x, self.condition, self.value)), self.replacement, self.x))


class CountNonzero(Reduction):
    """The number of elements over `axis` that are not zero."""

    x: Operand
    dtype: DTypeAttribute = dataclasses.field(default=INT64, kw_only=True)

    def forward(self, x: Array, *, ctx: Context) -> Array:  # type: ignore[override]
        return tally(jnp.count_nonzero(x, self.axis, self.keepdims), self.dtype, ctx)


class CountZero(CountNonzero):
    """The number of elements over `axis` that are zero."""

    def forward(self, x: Array, *, ctx: Context) -> Array:  # type: ignore[override]
        return super().forward(x == 0, ctx=ctx)


class ZeroFraction(Reduction):
    """The share of the elements over `axis` that are zero; NaN if there are no elements."""

    def reduced(self, x: Array, axes: AxisTuple) -> Array:
        return share_of(x == 0, axes, x)


def share_of(matches: Array, axes: AxisTuple, like: Array) -> Array:
    """The share of true elements, in the dtype of `like` if that is a float."""
    found = matches.sum(axes, keepdims=True).astype(like.dtype if like.dtype in FLOATS else FLOAT32)
    size = count(matches, axes)
    # XLA multiplies by the reciprocal, with which the whole can fall short of 1.
    return jnp.where((found == size) & (size > 0), 1, found / size)


class IsMax(DifferentialFunction):
    """Bools with the shape of `x`, true only at the first largest element over `axis`, or of all for None."""

    x: NumberOperand
    axis: Axes = None

    def forward(self, x: Array) -> Array:
        if not x.size:
            return x.astype(BOOL)
        axes = axes_of(x, self.axis)
        sizes = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        best = jnp.expand_dims(as_rows(x, axes).argmax(-1), axes)
        return best == jnp.arange(count(x, axes)).reshape(sizes)


class IsNonDecreasing(DifferentialFunction):
    """One bool: whether each element of the flattened `x` is at least the one before."""

    x: NumberOperand

    def forward(self, x: Array) -> Array:
        return (x.ravel()[1:] >= x.ravel()[:-1]).all()


class IsStrictlyIncreasing(IsNonDecreasing):
    """One bool: whether each element of the flattened `x` is above the one before."""

    def forward(self, x: Array) -> Array:
        return (x.ravel()[1:] > x.ravel()[:-1]).all()


class IsNumericTensor(DifferentialFunction):
    """One bool: whether `x` holds integers or floats, and not bools."""

    x: Operand

    reads_shapes_only = True

    def forward(self, x: Array) -> Array:
        return jnp.array(x.dtype != BOOL)
