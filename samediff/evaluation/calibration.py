"""Whether what is predicted with probability p comes true that often."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samediff.core.errors import RangeError, require_count
from samediff.core.markup import Markup, Table
from samediff.core.types import NDArray
from samediff.display.charts import line_chart
from samediff.evaluation.base import Evaluator, Name, Totals, figure
from samediff.evaluation.batches import Batch
from samediff.evaluation.outcomes import ratio


class Reliability(NamedTuple):
    """For each bin: the mean probability, how often it came true, and the count. Empty bins give NaN."""

    probability: NDArray
    frequency: NDArray
    support: NDArray


class EvaluationCalibration(Evaluator):
    """Reliability curves, the calibration error and the Brier score, where each example has one class.

    Probabilities fall into `bins` equal bins, each of which includes its upper edge. A single column is the
    probability of class 1. The other arguments are those of `Evaluator`.
    """

    def __init__(
        self,
        labels: Name = None,
        predictions: Name = None,
        *,
        weights: Name = None,
        bins: int = 10,
        axis: int | None = -1,
        names: Sequence[object] | None = None,
        logits: bool | None = None,
    ) -> None:
        super().__init__(labels, predictions, weights=weights, axis=axis, names=names, logits=logits)
        require_count("bins", bins)
        self.bins = bins

    def reliability(self, label: int | None = None) -> Reliability:
        """The curve of class `label`, or else of the class that was predicted for each example."""
        support, probability, true = (self._totals[name] for name in ("support", "probability", "true"))
        if label is not None and not 0 <= label < len(support) - 1:
            raise RangeError(f"{self._title()} has classes 0 to {len(support) - 2}, not {label}.")
        row = -1 if label is None else label
        return Reliability(
            ratio(probability[row], support[row]), ratio(true[row], support[row]), support[row].copy()
        )

    @property
    def calibration_error(self) -> float:
        """The expected gap between the predicted class's probability and how often it is right (ECE)."""
        gaps = np.abs(self._totals["probability"][-1] - self._totals["true"][-1])
        return float(ratio(gaps.sum(), self._totals["support"][-1].sum()))

    @property
    def brier_score(self) -> float:
        """The mean squared error of the probabilities: summed over the classes, or of class 1 out of two."""
        errors = self._totals["squared_error"]
        return float(
            ratio(errors[1] if len(errors) == 2 else errors.sum(), self._totals["support"][-1].sum())
        )

    def scores(self) -> dict[str, float]:
        return {"calibration_error": self.calibration_error, "brier_score": self.brier_score}

    def _measure(self, batch: Batch) -> Totals:
        probabilities = batch.probabilities(exclusive=True)
        if batch.columns == 1:
            probabilities = np.hstack([1 - probabilities, probabilities])
        true = batch.classes()[:, None] == np.arange(probabilities.shape[1])
        squared_error = batch.total((probabilities - true) ** 2)
        # The predicted class goes into one more column.
        best = probabilities.argmax(axis=1)[:, None]
        probabilities, true = (np.hstack([a, np.take_along_axis(a, best, 1)]) for a in (probabilities, true))
        bins = np.searchsorted(np.arange(1, self.bins) / self.bins, probabilities)
        return {
            "support": batch.histogram(bins, self.bins, np.ones_like(true)),
            "probability": batch.histogram(bins, self.bins, probabilities),
            "true": batch.histogram(bins, self.bins, true),
            "squared_error": squared_error,
        }

    def _tables(self) -> list[Table]:
        rows = [
            [f"{n / self.bins:.3g} to {(n + 1) / self.bins:.3g}", *map(figure, values)]
            for n, values in enumerate(zip(*self.reliability(), strict=True))
            if values[-1]
        ]
        return [[["confidence", "mean", "accuracy", "support"], *rows]]

    def _panels(self) -> list[Markup]:
        confidence, accuracy, _ = self.reliability()
        chart = line_chart({"": (confidence, accuracy)}, "confidence", "accuracy", unit=True, diagonal=True)
        return [chart, *super()._panels()]
