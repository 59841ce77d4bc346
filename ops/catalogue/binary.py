"""Arithmetic, comparisons and logic on pairs of elements, with NumPy's broadcasting."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from samediff.core.errors import ShapeError
from samediff.core.types import INTEGERS, TensorType
from samediff.ops.catalogue.unary import Elementwise
from samediff.ops.context import Context
from samediff.ops.operands import ComparedOperand, ConditionOperand, FloatOperand, NumberOperand, ValueOperand


class Broadcasting(Elementwise, register=False):
    """An elementwise op of several inputs."""

    accumulates = True

    def output_types(self, *inputs: TensorType) -> None:
        """Explains sizes that can never broadcast, and leaves the rest to `forward`."""
        for axis in range(1, 1 + max(len(value.shape) for value in inputs)):
            sizes = [value.shape[-axis] for value in inputs if len(value.shape) >= axis]
            clashing = sorted({size for size in sizes if size is not None and size != 1})
            if len(clashing) > 1:
                raise ShapeError(
                    f"The sizes {clashing[0]} and {clashing[1]} on axis {-axis} do not broadcast."
                )

    def caution(self, *inputs: TensorType) -> str | None:
        vector, column = sorted((value.shape for value in inputs[-2:]), key=len)
        if len(vector) == 1 and column == (*vector, 1) and vector != (1,):
            return (
                "A column and a vector broadcast to a square matrix. To pair their elements, reshape the "
                "vector with v[:, None]; if the square is meant, write v[None, :]."
            )
        return None


class Arithmetic(Broadcasting, register=False):
    """A function of two numbers."""

    x: NumberOperand
    y: NumberOperand


class Comparison(Broadcasting, register=False):
    """A test of two values, with a bool result."""

    x: ComparedOperand
    y: ComparedOperand


class Logical(Broadcasting, register=False):
    """A function of two bools."""

    x: ConditionOperand
    y: ConditionOperand


class FloatBinary(Broadcasting, register=False):
    """A function of two floats. Integers are converted to float32."""

    x: FloatOperand
    y: FloatOperand


class Div(FloatBinary):
    """`x / y`. Integers are divided as float32."""

    def forward(self, x: Array, y: Array) -> Array:
        return x / y

    def gradient(self, grad: Array, out: Array, x: Array, y: Array) -> tuple[Array, Array]:
        # The derived rule squares y, which overflows or vanishes long before the gradient does.
        return grad / y, -(grad / y) * out


class Rdiv(Div):
    """`y / x`: `div` with its arguments reversed."""

    def forward(self, x: Array, y: Array) -> Array:
        return y / x

    def gradient(self, grad: Array, out: Array, x: Array, y: Array) -> tuple[Array, Array]:
        return super().gradient(grad, out, y, x)[::-1]


class FloorDiv(Arithmetic):
    """`x // y`, rounded down."""

    def forward(self, x: Array, y: Array, *, ctx: Context) -> Array:
        return x // _divisor(y, ctx)


class Mod(Arithmetic):
    """`x % y`, with the sign of `y`."""

    def forward(self, x: Array, y: Array, *, ctx: Context) -> Array:
        return x % _divisor(y, ctx)


class Fmod(Arithmetic):
    """The remainder of `x / y` with the sign of `x`, as in C."""

    def forward(self, x: Array, y: Array, *, ctx: Context) -> Array:
        return jnp.fmod(x, _divisor(y, ctx))


def _divisor(y: Array, ctx: Context) -> Array:
    if y.dtype in INTEGERS:
        ctx.check(y != 0, "An integer is divided by zero.")
    return y


class Pow(Arithmetic):
    """`x` to the power `y`."""

    def forward(self, x: Array, y: Array, *, ctx: Context) -> Array:
        if x.dtype in INTEGERS:
            ctx.check(y >= 0, "An integer is raised to the power {power}; cast it to a float.", power=y)
            # JAX reads only six bits of the power.
            ctx.check((y < 64) | (abs(x) <= 1), "An integer overflows at the power {power}.", power=y)
            return x**y
        return power(*jnp.broadcast_arrays(x, y))


@jax.custom_jvp
def power(x: Array, y: Array) -> Array:
    """`x ** y` for floats of one shape, with its derivatives of every order at 0."""
    return lax.pow(x, y)


def _power_jvp(inputs: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    """JAX's own rule gives 0 * inf for x ** 0 at 0, which every whole power reaches at some order."""
    (x, y), (dx, dy) = inputs, tangents
    out = power(x, y)
    change = jnp.zeros_like(out)
    if not isinstance(dx, SymbolicZero):
        change += dx * y * power(x, jnp.where((x == 0) & (y == 0), 0, y - 1))
    if not isinstance(dy, SymbolicZero):
        change += dy * out * jnp.log(jnp.where((x == 0) | ((x == jnp.inf) & (y < 0)), 1, x))
    return out, change


power.defjvp(_power_jvp, symbolic_zeros=True)


class SquaredDifference(Arithmetic):
    """`(x - y) ** 2`."""

    def forward(self, x: Array, y: Array) -> Array:
        return jnp.square(x - y)


class Step(Broadcasting):
    """1 where `x` is above `value` and 0 elsewhere, as numbers. Its slope is 0 everywhere."""

    x: NumberOperand
    value: NumberOperand = 0

    def forward(self, x: Array, value: Array) -> Array:
        return (x > value).astype(x.dtype)


class Where(Broadcasting):
    """`x` where the bool `condition` is true and `y` elsewhere. All three broadcast.

    What is not selected adds exactly zero to gradients, even if the elementwise ops that made it gave NaN.
    """

    condition: ConditionOperand
    x: ValueOperand
    y: ValueOperand

    def forward(self, condition: Array, x: Array, y: Array) -> Array:
        return jnp.where(condition, x, y)


class Not(Elementwise):
    """Whether the bool `x` is false."""

    x: ConditionOperand

    def forward(self, x: Array) -> Array:
        return ~x


class Add(Arithmetic):
    """`x + y`."""

    forward = staticmethod(jnp.add)


class Sub(Arithmetic):
    """`x - y`."""

    forward = staticmethod(jnp.subtract)


class Rsub(Arithmetic):
    """`y - x`: `sub` with its arguments reversed."""

    def forward(self, x: Array, y: Array) -> Array:
        return y - x


class Mul(Arithmetic):
    """`x * y`."""

    forward = staticmethod(jnp.multiply)


class Maximum(Arithmetic):
    """The larger of `x` and `y`. At a tie, each gets half of the gradient."""

    forward = staticmethod(jnp.maximum)


class Minimum(Arithmetic):
    """The smaller of `x` and `y`. At a tie, each gets half of the gradient."""

    forward = staticmethod(jnp.minimum)


class Eq(Comparison):
    """`x == y`."""

    forward = staticmethod(jnp.equal)


class Neq(Comparison):
    """`x != y`."""

    forward = staticmethod(jnp.not_equal)


class Lt(Comparison):
    """`x < y`."""

    forward = staticmethod(jnp.less)


class Lte(Comparison):
    """`x <= y`."""

    forward = staticmethod(jnp.less_equal)


class Gt(Comparison):
    """`x > y`."""

    forward = staticmethod(jnp.greater)


class Gte(Comparison):
    """`x >= y`."""

    forward = staticmethod(jnp.greater_equal)


class And(Logical):
    """Whether both bools are true. For the bits of integers, see `sd.bitwise`."""

    forward = staticmethod(jnp.logical_and)


class Or(Logical):
    """Whether either of two bools is true."""

    forward = staticmethod(jnp.logical_or)


class Xor(Logical):
    """Whether exactly one of two bools is true."""

    forward = staticmethod(jnp.logical_xor)
