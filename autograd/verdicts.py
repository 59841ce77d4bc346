"""Judges derivatives against finite differences, telling errors from kinks, domain edges and rounding.

Most derivatives agree at the first step size. The rest are measured on a ladder of step sizes, and one is
called wrong only if two neighbouring steps agree with each other far better than with it.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np

from samediff.core.types import FLOAT64, FLOATS, DType, NDArray

# The ladder has this many steps above and below the first one.
_ABOVE, _BELOW = 2, 5
# Rounding errors in a graph are taken to be this many times those of its outputs.
_NOISE_FACTOR = 16
_BATCH = 32
_ALWAYS_BOTH_SIDES = 1000
BOTH_SIDES = (-1, 1)


class Verdict(enum.IntEnum):
    """What became of one derivative."""

    PASSED = enum.auto()
    FAILED = enum.auto()
    KINK = enum.auto()
    OUTSIDE_DOMAIN = enum.auto()
    TOO_SMALL = enum.auto()


class Precision:
    """Steps and tolerances for a function that rounds to `dtype`, and for derivatives of this `order`."""

    def __init__(self, dtype: DType, order: int = 1) -> None:
        self.order = order
        self.dtype = dtype
        self.epsilon = float(jnp.finfo(dtype).eps)
        self.step = self.epsilon ** (1 / 3)  # balances rounding against the error of a central difference
        self.ratio = self.epsilon ** (-1 / 8)
        self.tolerance = max(1e-5, self.step / 2)
        # A measurement counts only if its noise is below this share of the gradient.
        self.resolution = max(1e-3, 5 * self.tolerance)


class Slopes(NamedTuple):
    """One-sided differences, with two sizes per unit of the step that set their rounding errors.

    `size` is that of the terms that they came from. `hidden_size` is that of values which may have cancelled
    inside an op, as the logits do in a cross-entropy near zero.
    """

    left: NDArray
    right: NDArray
    size: NDArray
    hidden_size: NDArray


# Measures some of the derivatives, given by their positions, with a step relative to the input's size,
# to the given sides. One side stands for both.
Measure: TypeAlias = Callable[[NDArray, float, tuple[int, ...]], Slopes]


def judge(analytic: NDArray, measure: Measure, precision: Precision) -> tuple[NDArray, NDArray]:
    """A verdict and a measured value for each of the derivatives `analytic`."""
    with np.errstate(all="ignore"):
        first = _Measured(analytic, _first_slopes(analytic, measure, precision), precision)
        both = abs(np.concatenate([analytic, first.central]))
        scale = both[np.isfinite(both)].max(initial=0)
        flat = (analytic == 0) & (first.steepest == 0)
        settled = flat | (first.agrees & first.straight & (first.noise <= precision.resolution * scale))
        verdicts, numeric = np.full(len(analytic), Verdict.PASSED), first.central.copy()
        doubtful = np.flatnonzero(~settled)
        doubtful = doubtful[np.argsort(-np.nan_to_num(first.error[doubtful], nan=np.inf))]
        steps = precision.step * precision.ratio ** np.arange(_ABOVE, -_BELOW - 1, -1)
        for start in range(0, len(doubtful), _BATCH):
            batch, rest = doubtful[start : start + _BATCH], doubtful[start + _BATCH :]
            ladder = Slopes(*np.stack([measure(batch, step, BOTH_SIDES) for step in steps], axis=1))
            verdicts[batch], numeric[batch] = _climb(_Measured(analytic[batch], ladder, precision), scale)
            if (verdicts[batch] == Verdict.FAILED).any():  # the worst is known, so the rest is only counted
                verdicts[rest[first.straight[rest] & ~first.agrees[rest]]] = Verdict.FAILED
                verdicts[rest[~first.straight[rest]]] = Verdict.KINK
                break
    return verdicts, numeric


def _first_slopes(analytic: NDArray, measure: Measure, precision: Precision) -> Slopes:
    """Of many derivatives, those that agree on their right side are spared the left one."""
    everything = np.arange(len(analytic))
    if len(analytic) <= _ALWAYS_BOTH_SIDES:
        return measure(everything, precision.step, BOTH_SIDES)
    slopes = np.stack(measure(everything, precision.step, (1,)))
    again = everything[~_Measured(analytic, Slopes(*slopes), precision).agrees]
    slopes[:, again] = measure(again, precision.step, BOTH_SIDES)
    return Slopes(*slopes)


class _Measured:
    """Differences beside the analytic values. On a ladder, the first axis runs from large steps to small."""

    def __init__(self, analytic: NDArray, slopes: Slopes, precision: Precision) -> None:
        self.analytic, self.precision = analytic, precision
        self.central = (slopes.left + slopes.right) / 2
        self.gap = abs(slopes.left - slopes.right)
        self.steepest = np.maximum(abs(slopes.left), abs(slopes.right))
        self.noise = _NOISE_FACTOR * precision.epsilon * slopes.size
        self.hidden_noise = _NOISE_FACTOR * precision.epsilon * slopes.hidden_size
        self.error = abs(analytic - self.central)
        allowed = precision.tolerance * np.maximum(abs(analytic), abs(self.central)) + self.noise
        self.agrees = np.isfinite(self.error) & (self.error <= allowed)
        self.straight = self.gap <= precision.resolution * self.steepest + 2 * self.noise


def _climb(ladder: _Measured, scale: float) -> tuple[NDArray, NDArray]:
    precision, noise, gap, central = ladder.precision, ladder.noise, ladder.gap, ladder.central
    # Small steps are noisy, and would let anything pass if judged by the largest element.
    usable = noise <= precision.resolution * scale
    usable[_ABOVE + 1 :] = (noise < precision.resolution * abs(central))[_ABOVE + 1 :]
    # The two sides of a smooth function close in on each other as the step shrinks; at a kink they do not.
    smooth = ladder.straight.copy()
    smooth[1:] |= gap[1:] <= 1.5 * gap[:-1] / precision.ratio
    passed = (usable & smooth & ladder.agrees).any(0)

    doubt = abs(central[1:] - central[:-1]) + noise[1:]
    wrong = ~ladder.agrees[:-1] & (doubt + gap[1:] <= ladder.error[:-1] / 10)
    wrong[_ABOVE:] &= ladder.steepest[_ABOVE + 1 :] != 0  # a tiny step may have been rounded away
    wrong &= ladder.steepest[1:] <= 2 * ladder.steepest[:-1] + noise[1:]  # slopes grow near a pole
    # An error that cancellation could explain counts only if all of the large steps measure the same slope.
    # A gradient can lose a whole term, such as 1 - p, and stay smooth, so at second order it never counts.
    clean = wrong[:_ABOVE].all(0) & (doubt[0] < abs(central[1]) / 50) & (precision.order == 1)
    wrong &= clean | (ladder.error > ladder.hidden_noise)[:-1]
    # Wherever the function has finite slopes, even at a kink, the rule must give a number.
    steady = abs(ladder.steepest[1:] - ladder.steepest[:-1]) <= ladder.steepest[1:] / 10
    wrong = np.where(
        np.isfinite(ladder.analytic), wrong, steady & (np.arange(len(steady)) == _ABOVE)[:, None]
    )
    best = np.where(wrong, np.nan_to_num(doubt, nan=np.inf), np.inf).argmin(0)
    numeric = np.where(wrong.any(0), np.take_along_axis(central, best[None], 0)[0], central[_ABOVE])

    # A slope of exactly 0 has no size to compare with, but the differences must be heading for it.
    vanishing = (ladder.analytic == 0) & (
        ladder.steepest[_ABOVE] <= 1.5 * ladder.steepest[_ABOVE - 1] / precision.ratio
    )
    blur = noise + ladder.hidden_noise
    rough = (~smooth[_ABOVE] & (gap > blur)[_ABOVE]) | (doubt[_ABOVE] > 4 * blur[_ABOVE + 1])
    rough |= ~np.isfinite(ladder.analytic)
    verdicts = np.select(
        [passed, wrong.any(0), vanishing, ~np.isfinite(central[_ABOVE]), rough],
        [Verdict.PASSED, Verdict.FAILED, Verdict.PASSED, Verdict.OUTSIDE_DOMAIN, Verdict.KINK],
        Verdict.TOO_SMALL,
    )
    return verdicts, numeric


def first_difference(
    actual: NDArray, expected: NDArray, tolerance: float, by_element: bool = False
) -> str | None:
    """How two arrays differ by more than `tolerance` of the largest element, or `by_element`, of each."""
    if actual.shape != expected.shape:
        return f"has the shape {list(actual.shape)} instead of {list(expected.shape)}"
    if actual.dtype in FLOATS:
        actual, expected = actual.astype(FLOAT64), expected.astype(FLOAT64)
        floor = abs(expected[np.isfinite(expected)]).max(initial=0) * tolerance * (1e-2 if by_element else 1)
        agrees = np.isclose(actual, expected, rtol=tolerance, atol=floor, equal_nan=True)
    else:
        agrees = actual == expected
    if agrees.all():
        return None
    index = tuple(np.argwhere(~agrees)[0].tolist()) if agrees.ndim else ()
    return f"is {actual[index]:.9g} at {list(index)} instead of {expected[index]:.9g}"
