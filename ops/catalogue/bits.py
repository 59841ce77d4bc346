"""Ops on the bits of integers. Negative numbers are in two's complement."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from samediff.core.errors import DTypeError, ShapeError
from samediff.core.types import BOOL, FLOATS, INT64, INTEGERS
from samediff.ops.catalogue.binary import Broadcasting
from samediff.ops.catalogue.distances import Distance
from samediff.ops.catalogue.formulas import AxisTuple
from samediff.ops.catalogue.reductions import tally
from samediff.ops.catalogue.unary import Elementwise
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import DTypeAttribute, NumberOperand, Operand, ValueOperand


def _bits(x: Array) -> Array:
    if x.dtype in FLOATS:
        raise DTypeError("Bitwise ops take integers, not floats. Cast them, as in x.cast_to('int32').")
    return x


def _unsigned(x: Array) -> Array:
    return _bits(x).view(f"uint{8 * x.dtype.itemsize}")


class BitwiseBinary(Broadcasting, register=False):
    """A function of two integers or bools, bit by bit."""

    x: ValueOperand
    y: ValueOperand


class BitwiseAnd(BitwiseBinary):
    """The bits that are set in both of two integers."""

    def forward(self, x: Array, y: Array) -> Array:
        return _bits(x) & y


class BitwiseOr(BitwiseBinary):
    """The bits that are set in either of two integers."""

    def forward(self, x: Array, y: Array) -> Array:
        return _bits(x) | y


class BitwiseXor(BitwiseBinary):
    """The bits that are set in exactly one of two integers."""

    def forward(self, x: Array, y: Array) -> Array:
        return _bits(x) ^ y


class BitwiseNot(Elementwise):
    """The integer `x` with every bit flipped."""

    x: Operand

    def forward(self, x: Array) -> Array:
        return ~_bits(x)


class Bitcast(DifferentialFunction):
    """The bits of the numbers `x`, read as numbers of `dtype`. It has no gradient.

    A narrower dtype adds a last axis for the parts of each number, with the lowest bits first. A wider one
    takes such an axis away.
    """

    x: Operand
    dtype: DTypeAttribute

    no_gradient = ("x",)

    def forward(self, x: Array) -> Array:
        if BOOL in (x.dtype, self.dtype):
            raise DTypeError("A bool has no bits to read. Use cast_to.")
        parts = self.dtype.itemsize // x.dtype.itemsize
        if parts > 1 and x.shape[-1:] != (parts,):
            raise ShapeError(f"The last axis must have the {parts} numbers that make one {self.dtype}.")
        return lax.bitcast_convert_type(x, self.dtype)


class Shift(Broadcasting, register=False):
    """Moves the bits of an integer by `shift` places."""

    x: NumberOperand
    shift: NumberOperand


def _places(shift: Array, ctx: Context) -> Array:
    ctx.check(_bits(shift) >= 0, "The shift {shift} is negative. Shift the other way instead.", shift=shift)
    return shift


class LeftShift(Shift):
    """`x << shift` for integers. Shifting by the dtype's width or more gives 0; by less than 0, an error."""

    def forward(self, x: Array, shift: Array, *, ctx: Context) -> Array:
        return x << _places(shift, ctx)


class RightShift(Shift):
    """`x >> shift` for integers, which keeps the sign.

    Shifting by the dtype's width or more gives 0, or -1 for a negative `x`. A negative `shift` is an error.
    """

    def forward(self, x: Array, shift: Array, *, ctx: Context) -> Array:
        return x >> _places(shift, ctx)


class LeftShiftCyclic(Shift):
    """The bits of the integer `x` rotated left, within its own dtype. A negative `shift` rotates right."""

    shift: Operand  # converting both to one dtype could change the width that rotates

    sense: ClassVar[int] = 1

    def forward(self, x: Array, shift: Array) -> Array:
        if shift.dtype not in INTEGERS:
            raise DTypeError(f"The shift must be an integer, not {shift.dtype}.")
        bits, last = _unsigned(x), 8 * x.dtype.itemsize - 1
        places = (self.sense * shift.astype("int32")).astype(bits.dtype)
        return ((bits << (places & last)) | (bits >> (-places & last))).view(x.dtype)


class RightShiftCyclic(LeftShiftCyclic):
    """The bits of the integer `x` rotated right, within its own dtype. A negative `shift` rotates left."""

    sense = -1


class BitsHammingDistance(Distance):
    """The number of bits that differ between integers, with the options of `sd.math.euclidean_distance`."""

    x: ValueOperand
    y: ValueOperand
    dtype: DTypeAttribute = dataclasses.field(default=INT64, kw_only=True)

    def measure(self, x: Array, y: Array, axes: AxisTuple, ctx: Context) -> Array:
        differing = lax.population_count(_unsigned(x) ^ _unsigned(y))
        return tally(jnp.sum(differing, axes, keepdims=True), self.dtype, ctx)
