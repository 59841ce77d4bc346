"""Circular and hyperbolic functions, and their inverses."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from samediff.ops.catalogue.binary import Broadcasting, FloatBinary
from samediff.ops.catalogue.formulas import finite_or_zero, quotient
from samediff.ops.catalogue.unary import FloatUnary
from samediff.ops.operands import FloatOperand


class Sin(FloatUnary):
    """The sine of an angle in radians."""

    forward = staticmethod(jnp.sin)


class Cos(FloatUnary):
    """The cosine of an angle in radians."""

    forward = staticmethod(jnp.cos)


class Tan(FloatUnary):
    """The tangent of an angle in radians."""

    forward = staticmethod(jnp.tan)


class Atan(FloatUnary):
    """The angle whose tangent is `x`."""

    forward = staticmethod(jnp.arctan)


class Asin(FloatUnary):
    """The angle from -pi/2 to pi/2 whose sine is `x`. Its slope at -1 and 1 is infinite."""

    forward = staticmethod(jnp.arcsin)

    def gradient(self, grad: Array, out: Array, x: Array) -> Array:
        return grad * lax.rsqrt(_one_less_square(x))


class Acos(FloatUnary):
    """The angle from 0 to pi whose cosine is `x`. Its slope at -1 and 1 is infinite."""

    forward = staticmethod(jnp.arccos)

    def gradient(self, grad: Array, out: Array, x: Array) -> Array:
        return -grad * lax.rsqrt(_one_less_square(x))


def _one_less_square(x: Array) -> Array:
    """`1 - x * x`. The product does not cancel near 1, but its derivative does near 0."""
    return jnp.where(jnp.abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


class Sinh(FloatUnary):
    """The hyperbolic sine."""

    forward = staticmethod(jnp.sinh)


class Cosh(FloatUnary):
    """The hyperbolic cosine."""

    forward = staticmethod(jnp.cosh)


class Asinh(FloatUnary):
    """The inverse of `sinh`."""

    forward = staticmethod(jnp.arcsinh)

    def gradient(self, grad: Array, out: Array, x: Array) -> Array:
        return grad / _hypot(x, jnp.ones_like(x))  # the derived rule squares x, which can overflow


class Acosh(FloatUnary):
    """The inverse of `cosh`, for `x` of at least 1. Its slope at 1 is infinite."""

    forward = staticmethod(jnp.arccosh)

    def gradient(self, grad: Array, out: Array, x: Array) -> Array:
        return grad * lax.rsqrt(x - 1) * lax.rsqrt(x + 1)  # `x * x - 1` would cancel or overflow


class Atanh(FloatUnary):
    """The inverse of `tanh`, for `x` from -1 to 1."""

    forward = staticmethod(jnp.arctanh)

    def gradient(self, grad: Array, out: Array, x: Array) -> Array:
        return grad / _one_less_square(x)


class Atan2(Broadcasting):
    """The angle of the point (`x`, `y`), from -pi to pi. `y` comes first. At the origin the gradient is 0."""

    y: FloatOperand
    x: FloatOperand

    forward = staticmethod(jnp.arctan2)

    def gradient(self, grad: Array, out: Array, y: Array, x: Array) -> tuple[Array, Array]:
        radius = _hypot(x, y)
        turn = quotient(grad, radius)
        return turn * _share(x, radius), -turn * _share(y, radius)


class Hypot(FloatBinary):
    """`sqrt(x * x + y * y)`, without overflow. At the origin the gradient is 0."""

    def forward(self, x: Array, y: Array) -> Array:
        return _hypot(x, y)


@jax.custom_jvp
def _hypot(x: Array, y: Array) -> Array:
    return jnp.hypot(x, y)


@_hypot.defjvp
def _hypot_jvp(inputs: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """JAX's own form is made of `abs`, `max` and `min`, whose kinks show in its derivatives."""
    (x, y), (dx, dy) = inputs, tangents
    radius = _hypot(x, y)
    return radius, dx * _share(x, radius) + dy * _share(y, radius)


def _share(side: Array, radius: Array) -> Array:
    """`side / radius`, which is 0 at the origin and 1 or -1 for an infinite side."""
    return jnp.where(jnp.isinf(side), jnp.sign(side), quotient(finite_or_zero(side), radius))
