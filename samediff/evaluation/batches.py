"""Checks a batch of labels, predictions and weights, and lays it out as rows and columns."""

from typing import TYPE_CHECKING, Any

import numpy as np

from samediff.core.arrays import read_numbers
from samediff.core.errors import ArgumentError, NonFiniteError, RangeError, ShapeError
from samediff.core.types import NDArray

if TYPE_CHECKING:
    from samediff.evaluation.base import Evaluator

_ROUNDING = 1e-6  # how far outside [0, 1] a computed probability may be


class Batch:
    """`predictions` is [rows, columns]. `labels` and `weights` are that too, or [rows, 1].

    Rows with no weight are gone, and other entries with no weight hold zeros.
    """

    def __init__(self, evaluator: "Evaluator", labels: Any, predictions: Any, weights: Any) -> None:
        self._evaluator = evaluator
        labels = _read(labels, self._called("labels"))
        predictions = _read(predictions, self._called("predictions"))
        self._shape, self._label_shape = predictions.shape, labels.shape
        self._axis = self._column_axis()
        self.predictions = self._as_rows(predictions, "predictions")
        self.labels = self._as_rows(labels, "labels")
        self.columns: int = self.predictions.shape[1]
        self.weights = np.ones((len(self.labels), 1))
        if weights is not None:
            self._weigh(_read(weights, self._called("weights")))
        for role in ("labels", "predictions"):
            if np.isnan(getattr(self, role)).any():
                raise NonFiniteError(f"{self._called(role)} hold NaN.")

    def classes(self, count: int | None = None) -> NDArray:
        """Each row's class number, where a row has exactly one. A single column stands for two classes."""
        count = count or max(self.columns, 2)
        self._require_names(count)
        if self.weights.shape[1] > 1:
            raise ShapeError(f"{self._called('weights')} must have one value for all classes of an example.")
        if self.labels.shape[1] == 1:
            return self.numbers("labels", count)
        if (np.abs(self.labels.sum(axis=1) - 1) > 0.02).any() or (self.labels < 0).any():
            raise RangeError(
                f"{self._called('labels')} are not one-hot along axis {self._axis}. Mask padding with "
                "weights=, set axis= if the classes lie elsewhere, or use EvaluationBinary or ROCBinary "
                "where an example has several labels."
            )
        return np.asarray(self.labels.argmax(axis=1))

    def numbers(self, role: str, count: int) -> NDArray:
        """The labels or predictions, which must be whole numbers below `count`, as a vector."""
        return self._whole(role, count)[:, 0]

    def flags(self) -> NDArray:
        """The labels of independent columns, as booleans."""
        self.require_columns()
        return np.asarray(self._whole("labels", 2) == 1)

    def require_columns(self) -> None:
        """Refuse anything but one label for each prediction."""
        if self._label_shape != self._shape:
            raise self._mismatch("labels", self._label_shape)
        self._require_names(self.columns)

    def scores(self, *, exclusive: bool) -> NDArray:
        """Probabilities, or log-odds if the predictions are logits: these do not saturate and tie.

        Classes that are `exclusive` share a softmax; otherwise each column has its own sigmoid.
        """
        values = self.predictions.astype(np.float64)
        if self._evaluator.logits:
            return _log_odds(values) if exclusive and self.columns > 1 else values
        if values.size and (values.min() < -_ROUNDING or values.max() > 1 + _ROUNDING):
            raise RangeError(
                f"{self._called('predictions')} run from {values.min():.4g} to {values.max():.4g}, so "
                "they are not probabilities. If they are logits, pass logits=True."
            )
        return np.clip(values, 0, 1, out=values)

    def probabilities(self, *, exclusive: bool) -> NDArray:
        """The predictions as probabilities."""
        scores = self.scores(exclusive=exclusive)
        return sigmoid(scores) if self._evaluator.logits else scores

    def above(self, threshold: Any, *, exclusive: bool) -> NDArray:
        """Where the probability is above `threshold`."""
        threshold = np.asarray(threshold, np.float64)
        if self._evaluator.logits:
            with np.errstate(divide="ignore"):
                threshold = np.log(threshold / (1 - threshold))
        return np.asarray(self.scores(exclusive=exclusive) > threshold)

    def total(self, values: NDArray) -> NDArray:
        """The weighted sum of each column of `values`."""
        return np.asarray(np.einsum("rc,rc->c", self.weights, values))

    def histogram(self, bins: NDArray, count: int, values: NDArray) -> NDArray:
        """[columns, count]: the weighted sums of each column of `values`, by the bin that each falls in."""
        columns = bins.shape[1]
        places = bins + count * np.arange(columns)
        sums = np.bincount(places.ravel(), (self.weights * values).ravel(), count * columns)
        return sums.reshape(columns, count)

    def require_finite(self) -> None:
        for role in ("labels", "predictions"):
            if np.isinf(getattr(self, role)).any():
                raise NonFiniteError(f"{self._called(role)} hold an infinity.")

    def _called(self, role: str) -> str:
        name = getattr(self._evaluator, role)
        return f"{type(self._evaluator).__name__}: the {role}" + (f" {name!r}" if name else "")

    def _column_axis(self) -> int | None:
        axis, rank = self._evaluator.axis, len(self._shape)
        if rank == 0 or 0 in self._shape[1:]:
            raise ShapeError(f"{self._called('predictions')} have shape {self._shape}, which is not a batch.")
        if axis is None or rank == 1:
            return None
        if not 0 < abs(axis) < rank:
            raise ArgumentError(
                f"{self._called('predictions')} have shape {self._shape}, with the examples on axis 0, "
                f"so axis={axis} cannot hold their classes or columns."
            )
        return axis % rank

    @property
    def _row_shape(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self._shape) if axis != self._axis)

    def _as_rows(self, array: NDArray, role: str) -> NDArray:
        if array.shape == self._shape and self._axis is not None:
            return np.moveaxis(array, self._axis, -1).reshape(-1, self._shape[self._axis])
        rows = self._row_shape
        place = len(rows) if self._axis is None else self._axis
        if array.shape not in (rows, (*rows[:place], 1, *rows[place:])):
            raise self._mismatch(role, array.shape)
        return array.reshape(-1, 1)

    def _mismatch(self, role: str, shape: tuple[int, ...]) -> ShapeError:
        return ShapeError(
            f"{self._called(role)} have shape {shape}, which does not fit predictions of shape {self._shape} "
            f"with axis={self._evaluator.axis}. Nothing is broadcast: reshape one of them, or set axis=."
        )

    def _weigh(self, weights: NDArray) -> None:
        rows = self._row_shape
        if weights.shape == rows[:1]:  # one for each example, whatever its length
            weights = np.broadcast_to(weights.reshape(-1, *[1] * (len(rows) - 1)), rows)
        self.weights = self._as_rows(weights, "weights").astype(np.float64)
        if not (np.isfinite(self.weights) & (self.weights >= 0)).all():
            raise RangeError(f"{self._called('weights')} must be finite and not negative.")
        counted = self.weights > 0
        if counted.all():
            return
        if counted.shape[1] > 1 and self.labels.shape[1] > 1:
            self.labels, self.predictions = (np.where(counted, a, 0) for a in (self.labels, self.predictions))
        kept = counted.any(axis=1)
        self.labels, self.predictions, self.weights = (
            array[kept] for array in (self.labels, self.predictions, self.weights)
        )

    def _whole(self, role: str, count: int) -> NDArray:
        values: NDArray = getattr(self, role)
        wrong = (values < 0) | (values >= count)
        if values.dtype.kind == "f":
            wrong |= values != np.floor(values)
        if wrong.any():
            raise RangeError(
                f"{self._called(role)} hold {values[wrong][0]}, but must be whole numbers from 0 to "
                f"{count - 1}. To leave examples out, give them weight 0."
            )
        return values.astype(np.intp)

    def _require_names(self, count: int) -> None:
        names = self._evaluator.names
        if names is not None and len(names) != count:
            raise ShapeError(f"{self._called('predictions')} need {count} names, not {len(names)}.")


def sigmoid(x: NDArray) -> NDArray:
    """The probabilities that have the log-odds `x`."""
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-x)))


def _log_odds(logits: NDArray) -> NDArray:
    """log(p / (1 - p)) for p = softmax(logits), without forming 1 - p where p is close to 1."""
    logits = np.clip(logits, -1e300, 1e300)
    best = np.arange(len(logits)), logits.argmax(axis=1)
    shifted = logits - logits[best][:, None]
    terms = np.exp(shifted)
    with np.errstate(divide="ignore"):
        odds: NDArray = shifted - np.log(terms.sum(axis=1, keepdims=True) - terms)
    shifted[best] = -np.inf
    second = shifted.max(axis=1)
    odds[best] = -second - np.log(np.exp(shifted - second[:, None]).sum(axis=1))
    return odds


def _read(value: Any, what: str) -> NDArray:
    array = read_numbers(value, what)
    # Half precision is slow in NumPy, and too coarse to add up.
    return array.astype(np.float32) if array.dtype.kind not in "biu" and array.itemsize < 4 else array
