"""Schemes for a variable's first values."""

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from samediff.core.errors import ShapeError, require_choice

Init: TypeAlias = str | float | Callable[[np.random.Generator, tuple[int, ...]], Any]

# A distribution around zero, and its variance from the fan-in and fan-out.
_RANDOM: dict[str, tuple[str, Callable[[int, int], float]]] = {
    "normal": ("normal", lambda fan_in, fan_out: 1),
    "uniform": ("uniform", lambda fan_in, fan_out: 1 / (3 * fan_in)),
    "xavier": ("normal", lambda fan_in, fan_out: 2 / (fan_in + fan_out)),
    "xavier_uniform": ("uniform", lambda fan_in, fan_out: 2 / (fan_in + fan_out)),
    "sigmoid_uniform": ("uniform", lambda fan_in, fan_out: 32 / (fan_in + fan_out)),
    "relu": ("normal", lambda fan_in, fan_out: 2 / fan_in),
    "relu_uniform": ("uniform", lambda fan_in, fan_out: 2 / fan_in),
    "lecun_normal": ("normal", lambda fan_in, fan_out: 1 / fan_in),
    "lecun_uniform": ("uniform", lambda fan_in, fan_out: 1 / fan_in),
    "var_scaling_normal_fan_out": ("normal", lambda fan_in, fan_out: 1 / fan_out),
    "var_scaling_uniform_fan_out": ("uniform", lambda fan_in, fan_out: 1 / fan_out),
}
_RANDOM |= {
    synonym: _RANDOM[scheme]
    for scheme, synonyms in {
        "relu": ["he_normal"],
        "relu_uniform": ["he_uniform"],
        "xavier": ["var_scaling_normal_fan_avg"],
        "xavier_uniform": ["var_scaling_uniform_fan_avg"],
        "lecun_normal": ["xavier_fan_in", "var_scaling_normal_fan_in"],
        "lecun_uniform": ["var_scaling_uniform_fan_in"],
    }.items()
    for synonym in synonyms
}
_FILLED = {"zeros": 0.0, "ones": 1.0}


def initial_values(
    init: Init, shape: tuple[int, ...], new_generator: Callable[[], np.random.Generator]
) -> Any:
    """Values of `shape` from a scheme's name, a number to fill with, or a function of (generator, shape)."""
    if callable(init):
        return init(new_generator(), shape)
    if isinstance(init, numbers.Real):
        return np.full(shape, init)
    require_choice("init", init, [*_FILLED, "identity", *_RANDOM])
    assert isinstance(init, str)
    if init in _FILLED:
        return np.full(shape, _FILLED[init])
    if init == "identity":
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ShapeError(f"init='identity' needs a square matrix, not the shape {list(shape)}.")
        return np.eye(shape[0])
    distribution, variance = _RANDOM[init]
    deviation = math.sqrt(variance(*_fans(shape)))
    if distribution == "normal":
        return new_generator().normal(0, deviation, shape)
    return new_generator().uniform(-math.sqrt(3) * deviation, math.sqrt(3) * deviation, shape)


def _fans(shape: tuple[int, ...]) -> tuple[int, int]:
    """Weights are [..., in, out], and each leading position, as in a convolution, adds to both fans."""
    if len(shape) < 2:
        shape = (math.prod(shape),) * 2
    window = math.prod(shape[:-2])
    return max(1, window * shape[-2]), max(1, window * shape[-1])
