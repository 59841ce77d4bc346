"""Checks the gradient for one input: element by element, or along random directions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from samediff.autograd.problem import Move, Problem
from samediff.autograd.report import InputCheck, Position
from samediff.autograd.verdicts import BOTH_SIDES, Measure, Precision, Slopes, Verdict, judge
from samediff.core.types import DType, NDArray, TensorType
from samediff.graph.nodes import Variable

_DIRECTIONS = 3
_SAMPLE = 16
# Inputs smaller than this get the step of one of this size, because other terms would swamp their own.
_SMALLEST_SCALE = 1e-2


class Elements(NamedTuple):
    """Flat positions in an input, with the verdict and the measured derivative for each."""

    positions: NDArray
    verdicts: NDArray
    numeric: NDArray


class Probe:
    """The check of one target of a problem. `elements` has those that were measured one by one."""

    def __init__(self, problem: Problem, target: Variable, precision: Precision, every_element: bool) -> None:
        self.problem, self.target, self.precision = problem, target, precision
        self.shape = problem.point[target].shape
        self.values = problem.point[target].ravel()
        self.analytic = problem.analytic[target].ravel()
        self.outside = problem.outside[target].ravel() | ~np.isfinite(self.values)
        inside = np.flatnonzero(~self.outside)
        typical = np.median(abs(self.values[inside])) if len(inside) else 0
        self.scales = np.where(
            self.outside, 0, np.maximum(abs(self.values), max(typical or 1, _SMALLEST_SCALE))
        )
        weight = max(abs(cotangent).max(initial=0) for cotangent in problem.cotangents)
        self._hidden_size = weight * self.scales.max(initial=1)
        self.directions = np.empty(0, int)
        self.elements = self._judge_elements(inside if every_element else self._sample(inside))

    @property
    def failed(self) -> bool:
        """Whether the gradient is wrong."""
        return Verdict.FAILED in self.elements.verdicts or Verdict.FAILED in self.directions

    def worst(self) -> tuple[Position, float, float]:
        """The element that is furthest off, with its analytic and its measured value."""
        positions, verdicts, numeric = self.elements
        errors = np.nan_to_num(abs(self.analytic[positions] - numeric), nan=np.inf)
        worst = np.lexsort((errors, verdicts == Verdict.FAILED))[-1]
        return (
            self._unravel(positions[worst : worst + 1])[0],
            float(self.analytic[positions[worst]]),
            float(numeric[worst]),
        )

    def summary(self, dtype: DType, order: int) -> InputCheck:
        """The counts for a report. `dtype` is the one that the user declared."""
        positions, verdicts, _ = self.elements
        by_directions = (Verdict.FAILED if self.failed else Verdict.PASSED) in self.directions
        counted = self.directions if by_directions else verdicts
        outside = np.union1d(np.flatnonzero(self.outside), positions[verdicts == Verdict.OUTSIDE_DOMAIN])
        return InputCheck(
            self.target.name,
            str(TensorType(self.shape, dtype)),
            "directions" if by_directions else "elements",
            order,
            passed=int((counted == Verdict.PASSED).sum()),
            failed=int((counted == Verdict.FAILED).sum()),
            kinks=self._unravel(positions[verdicts == Verdict.KINK]),
            outside_domain=self._unravel(outside),
            too_small=self._unravel(positions[verdicts == Verdict.TOO_SMALL]),
        )

    def _judge_elements(self, positions: NDArray) -> Elements:
        def measure(which: NDArray, step: float, sides: tuple[int, ...]) -> Slopes:
            chosen = positions[which]
            values = self.values[chosen]
            steps = (values + step * self.scales[chosen]) - values  # what is left of the step after rounding
            moved = np.concatenate([values + side * steps for side in sides])
            return self._slopes(
                zip(np.tile(chosen, len(sides)).tolist(), moved.tolist(), strict=True), steps, sides
            )

        return Elements(positions, *judge(self.analytic[positions], measure, self.precision))

    def _sample(self, inside: NDArray) -> NDArray:
        """Judge random directions, and give the elements that are worth measuring after that."""
        rng, finite = self.problem.setting.rng, np.isfinite(self.analytic)
        directions = rng.choice([-1.0, 1.0], (_DIRECTIONS, len(self.values))) * rng.uniform(
            0.5, 1, len(self.values)
        )
        directions *= self.scales * finite
        self.directions, _ = judge(
            directions @ np.where(finite, self.analytic, 0), self._along(directions), self.precision
        )
        chosen = inside[~finite[inside]][:_SAMPLE].tolist()
        if Verdict.FAILED in self.directions:
            chosen.append(self._narrow_down(directions[self.directions.tolist().index(Verdict.FAILED)]))
        if (self.directions != Verdict.PASSED).any():
            chosen.extend(rng.choice(inside, min(_SAMPLE, len(inside)), replace=False))
        return np.unique(np.array(chosen, int))

    def _narrow_down(self, direction: NDArray) -> int:
        """Follow the half of a failed direction that is further off, down to one element."""
        support = np.flatnonzero(direction)
        while len(support) > 1:
            parts = np.array_split(support, 2)
            halves = np.zeros((2, len(direction)))
            for half, part in zip(halves, parts, strict=True):
                half[part] = direction[part]
            left, right, *_ = self._along(halves)(np.arange(2), self.precision.step, BOTH_SIDES)
            expected = [direction[part] @ self.analytic[part] for part in parts]
            support = parts[np.nan_to_num(abs((left + right) / 2 - expected)).argmax()]
        return int(support[0])

    def _along(self, directions: NDArray) -> Measure:
        def measure(which: NDArray, step: float, sides: tuple[int, ...]) -> Slopes:
            moves = (
                (slice(None), self.values + sign * step * directions[n]) for sign in sides for n in which
            )
            return self._slopes(moves, step, sides)

        return measure

    def _slopes(self, moves: Iterable[Move], steps: NDArray | float, sides: tuple[int, ...]) -> Slopes:
        """`moves` has every step to the first side, and then every step to the next."""
        changes, sizes = (part.reshape(len(sides), -1) for part in self.problem.changes(self.target, moves))
        return Slopes(
            sides[0] * changes[0] / steps,
            sides[-1] * changes[-1] / steps,
            sizes.max(0) / steps,
            np.full(changes.shape[1], self._hidden_size) / steps,
        )

    def _unravel(self, positions: NDArray) -> list[Position]:
        if not self.shape or not len(positions):
            return [()] * len(positions)
        return list(map(tuple, np.transpose(np.unravel_index(positions, self.shape)).tolist()))
