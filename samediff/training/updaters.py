"""Rules that turn gradients into changes of the weights."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any, ClassVar

import optax

from samediff.core.errors import ArgumentError


@dataclasses.dataclass(frozen=True)
class Updater:
    """The base of the updaters. Each step moves a weight by `-learning_rate * direction`."""

    learning_rate: float = 1e-3

    # Whether the direction is the gradient itself, so that a row with no gradient need not be touched.
    is_plain: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._require("learning_rate", lambda rate: 0 <= rate < math.inf, "a finite number, 0 or more")

    def direction(self) -> Any:
        """The Optax transformation from a gradient to the direction.

        The learning rate is left out so that it can change without compiling anything.
        """
        raise NotImplementedError

    def _require(self, setting: str, holds: Callable[[float], bool], wanted: str) -> None:
        value = getattr(self, setting)
        if not isinstance(value, numbers.Real) or not holds(float(value)):
            raise ArgumentError(f"The {setting} of {type(self).__name__} must be {wanted}, not {value!r}.")
        object.__setattr__(self, setting, float(value))


@dataclasses.dataclass(frozen=True)
class Sgd(Updater):
    """Plain gradient descent: `w -= learning_rate * gradient`."""

    is_plain = True

    def direction(self) -> Any:
        return optax.identity()


@dataclasses.dataclass(frozen=True)
class Adam(Updater):
    """Adam (Kingma and Ba, 2015): `w -= learning_rate * m / (sqrt(v) + epsilon)`.

    `m` and `v` are running averages of the gradient and of its square, corrected for starting at zero.
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        for beta in ("beta1", "beta2"):
            self._require(beta, lambda value: 0 <= value < 1, "from 0 to below 1")
        self._require("epsilon", lambda value: 0 < value < math.inf, "positive")

    def direction(self) -> Any:
        return optax.scale_by_adam(self.beta1, self.beta2, self.epsilon)


UPDATERS: dict[str, type[Updater]] = {updater.__name__: updater for updater in (Sgd, Adam)}
