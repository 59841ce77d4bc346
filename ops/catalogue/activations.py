"""Activation functions."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from samediff.core.errors import require_choice
from samediff.ops.catalogue.unary import FloatUnary, clip
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand


class LeakyRelu(FloatUnary):
    """`x` where it is positive, and `alpha * x` elsewhere."""

    alpha: float = 0.01

    def forward(self, x: Array) -> Array:
        return jnp.where(x > 0, x, self.alpha * x)


class Elu(FloatUnary):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float = 1.0

    def forward(self, x: Array) -> Array:
        return jax.nn.elu(x, self.alpha)


class Gelu(FloatUnary):
    """`x` times the normal distribution function of `x`. `approximate` may be "tanh" or "sigmoid"."""

    approximate: Literal["none", "tanh", "sigmoid"] = "none"

    def forward(self, x: Array) -> Array:
        require_choice("approximate", self.approximate, ("none", "tanh", "sigmoid"))
        if self.approximate == "sigmoid":
            return x * jax.nn.sigmoid(1.702 * x)
        return jax.nn.gelu(x, approximate=self.approximate == "tanh")


class HardTanh(FloatUnary):
    """`x` limited to the range from -1 to 1."""

    def forward(self, x: Array) -> Array:
        return clip(x, -1, 1)


class Relu(FloatUnary):
    """`max(x, 0)`. Its slope at 0 is 0."""

    forward = staticmethod(jax.nn.relu)


class Relu6(FloatUnary):
    """`min(max(x, 0), 6)`. Its slope at 0 and 6 is 0."""

    forward = staticmethod(jax.nn.relu6)


class Selu(FloatUnary):
    """The scaled exponential linear unit of self-normalising networks."""

    forward = staticmethod(jax.nn.selu)


class Sigmoid(FloatUnary):
    """`1 / (1 + exp(-x))`."""

    forward = staticmethod(jax.nn.sigmoid)


class LogSigmoid(FloatUnary):
    """`log(sigmoid(x))`, finite for very negative `x`."""

    forward = staticmethod(jax.nn.log_sigmoid)


class Softplus(FloatUnary):
    """`log(1 + exp(x))`, without overflow."""

    forward = staticmethod(jax.nn.softplus)


class Softsign(FloatUnary):
    """`x / (1 + abs(x))`."""

    forward = staticmethod(jax.nn.soft_sign)


class Swish(FloatUnary):
    """`x * sigmoid(x)`, also called SiLU."""

    forward = staticmethod(jax.nn.silu)


class Softmax(DifferentialFunction):
    """Turn scores into probabilities along `axis`: `exp(x) / sum(exp(x))`, with the shape of `x`."""

    x: FloatOperand
    axis: int = -1

    accumulates = True

    def forward(self, x: Array) -> Array:
        return jax.nn.softmax(x, self.axis)


class LogSoftmax(DifferentialFunction):
    """The logarithm of `softmax`, finite even where the probability rounds to 0."""

    x: FloatOperand
    axis: int = -1

    accumulates = True

    def forward(self, x: Array) -> Array:
        return jax.nn.log_softmax(x, self.axis)
