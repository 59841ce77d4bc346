"""Rules that turn gradients into changes of the weights."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from samediff.training.schedules import Rate, Settings


@dataclasses.dataclass(frozen=True)
class Updater(Settings):
    """The base of the updaters. Each step moves a weight by `-learning_rate * direction`."""

    learning_rate: Rate = 1e-3

    def __post_init__(self) -> None:
        self._require_rates("learning_rate")
        fields = {field.name for field in dataclasses.fields(self)}
        shares = fields & {"beta1", "beta2", "momentum", "decay", "rho"}
        self._require(" ".join(shares), lambda value: 0 <= value < 1, "from 0 to below 1")
        self._require(" ".join(fields & {"epsilon"}), lambda value: 0 < value < math.inf, "positive")
        self._require_not_negative(" ".join(fields & {"weight_decay", "momentum_decay"}))

    def direction(self) -> Any:
        """The Optax transformation from a gradient to the direction.

        The learning rate is left out so that it can change without compiling anything.
        """
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Sgd(Updater):
    """Gradient descent along `m = momentum * m + gradient`."""

    momentum: float = 0.0

    def direction(self) -> Any:
        return optax.trace(self.momentum) if self.momentum else optax.identity()


@dataclasses.dataclass(frozen=True)
class Nesterovs(Updater):
    """Nesterov's momentum: the direction is `gradient + momentum * m`, with `m = momentum * m + gradient`."""

    learning_rate: Rate = 0.1
    momentum: float = 0.9

    def direction(self) -> Any:
        return optax.trace(self.momentum, nesterov=True)


@dataclasses.dataclass(frozen=True)
class Adam(Updater):
    """Adam (Kingma and Ba, 2015): the direction is `m / (sqrt(v) + epsilon)`.

    `m` and `v` are running averages of the gradient and of its square, corrected for starting at zero.
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def direction(self) -> Any:
        return optax.scale_by_adam(self.beta1, self.beta2, self.epsilon)


@dataclasses.dataclass(frozen=True)
class AdamW(Adam):
    """Adam that also subtracts `learning_rate * weight_decay * w` (Loshchilov and Hutter, 2019)."""

    weight_decay: float = 0.01  # that of the configuration or of a group takes its place


@dataclasses.dataclass(frozen=True)
class AdaMax(Adam):
    """Adam with `max(beta2 * u, abs(gradient) + epsilon)` as the divisor `u`."""

    def direction(self) -> Any:
        return optax.scale_by_adamax(self.beta1, self.beta2, self.epsilon)


@dataclasses.dataclass(frozen=True)
class AdaBelief(Adam):
    """Adam whose `v` averages `(gradient - m) ** 2` and gains `epsilon` (Zhuang et al., 2020)."""

    def direction(self) -> Any:
        return optax.scale_by_belief(self.beta1, self.beta2, self.epsilon, self.epsilon)


class _Extended(NamedTuple):
    """Adam's state, and one more value."""

    adam: Any
    extra: Array


@dataclasses.dataclass(frozen=True)
class AMSGrad(Adam):
    """Adam with the largest `v` so far, taken before its correction (Reddi et al., 2018)."""

    def direction(self) -> Any:
        adam = super().direction()  # Optax's own AMSGrad takes the largest corrected `v`

        def update(grad: Array, state: _Extended, weights: Any = None) -> tuple[Array, _Extended]:
            _, moments = adam.update(grad, state.adam)
            largest = jnp.maximum(state.extra, moments.nu)
            m = optax.tree.bias_correction(moments.mu, self.beta1, moments.count)
            v = optax.tree.bias_correction(largest, self.beta2, moments.count)
            return m / (jnp.sqrt(v) + self.epsilon), _Extended(moments, largest)

        return optax.GradientTransformation(lambda w: _Extended(adam.init(w), jnp.zeros_like(w)), update)


@dataclasses.dataclass(frozen=True)
class Nadam(Adam):
    """Adam with Nesterov's momentum (Dozat, 2016), which rises from `beta1 / 2` by `momentum_decay`."""

    momentum_decay: float = 4e-3

    def direction(self) -> Any:
        adam = super().direction()  # Optax's own Nadam keeps the momentum fixed

        def update(grad: Array, state: _Extended, weights: Any = None) -> tuple[Array, _Extended]:
            _, moments = adam.update(grad, state.adam)
            step = moments.count.astype(grad.dtype)
            now, then = (self.beta1 * (1 - 0.96 ** (t * self.momentum_decay) / 2) for t in (step, step + 1))
            product = state.extra * now
            m = (1 - now) / (1 - product) * grad + then / (1 - product * then) * moments.mu
            v = optax.tree.bias_correction(moments.nu, self.beta2, moments.count)
            return m / (jnp.sqrt(v) + self.epsilon), _Extended(moments, product)

        return optax.GradientTransformation(lambda w: _Extended(adam.init(w), jnp.ones((), w.dtype)), update)


@dataclasses.dataclass(frozen=True)
class AdaGrad(Updater):
    """The direction is `gradient / (sqrt(h) + epsilon)`, where `h` adds up the squared gradients."""

    learning_rate: Rate = 1e-2
    epsilon: float = 1e-10

    def direction(self) -> Any:
        # Optax's own AdaGrad has epsilon under the root.
        def update(grad: Array, squares: Array, weights: Any = None) -> tuple[Array, Array]:
            squares = squares + grad**2
            return grad / (jnp.sqrt(squares) + self.epsilon), squares

        return optax.GradientTransformation(jnp.zeros_like, update)


@dataclasses.dataclass(frozen=True)
class RmsProp(Updater):
    """The direction is `gradient / (sqrt(v) + epsilon)`, for a running average `v` of squared gradients."""

    learning_rate: Rate = 1e-2
    decay: float = 0.99
    epsilon: float = 1e-8

    def direction(self) -> Any:
        return optax.scale_by_rms(self.decay, self.epsilon, eps_in_sqrt=False)


@dataclasses.dataclass(frozen=True)
class AdaDelta(Updater):
    """The gradient, times the root mean square of past directions, over that of gradients (Zeiler, 2012)."""

    learning_rate: Rate = 1.0
    rho: float = 0.9
    epsilon: float = 1e-6

    def direction(self) -> Any:
        return optax.scale_by_adadelta(self.rho, self.epsilon)
