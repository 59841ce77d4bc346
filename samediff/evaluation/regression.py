"""Errors and correlations of predicted numbers."""

import numpy as np

from samediff.core.markup import Table
from samediff.core.types import NDArray
from samediff.evaluation.base import Evaluator, Totals
from samediff.evaluation.batches import Batch
from samediff.evaluation.outcomes import macro, ratio

# Sums of products of deviations from the mean. Plain sums of squares would cancel when the mean is large.
_MOMENTS = {
    "label_spread": ("label_mean", "label_mean"),
    "prediction_spread": ("prediction_mean", "prediction_mean"),
    "joint_spread": ("label_mean", "prediction_mean"),
}


class RegressionEvaluation(Evaluator):
    """Errors, R² and correlation. Each is the mean of the columns' figures, which are in `per_column`.

    The arguments are those of `Evaluator`.
    """

    @property
    def per_column(self) -> dict[str, NDArray]:
        """`mse`, `rmse`, `mae`, `r2`, `rse` and `correlation`, with one entry for each column."""
        totals = self._totals
        mse = ratio(totals["squared_error"], totals["weight"])
        spread = np.where(totals["label_spread"] > 0, totals["label_spread"], np.nan)
        rse = totals["squared_error"] / spread
        return {
            "mse": mse,
            "rmse": np.sqrt(mse),
            "mae": ratio(totals["absolute_error"], totals["weight"]),
            "r2": 1 - rse,
            "rse": rse,
            "correlation": ratio(
                totals["joint_spread"], np.sqrt(spread) * np.sqrt(totals["prediction_spread"])
            ),
        }

    @property
    def mse(self) -> float:
        """The mean squared error."""
        return self._figures()["mse"]

    @property
    def rmse(self) -> float:
        """The root of the mean squared error."""
        return self._figures()["rmse"]

    @property
    def mae(self) -> float:
        """The mean absolute error."""
        return self._figures()["mae"]

    @property
    def r2(self) -> float:
        """The share of the labels' variance that is explained. It is NaN for constant labels."""
        return self._figures()["r2"]

    @property
    def rse(self) -> float:
        """The squared error relative to that of always predicting the mean: 1 - r2."""
        return self._figures()["rse"]

    @property
    def correlation(self) -> float:
        """Pearson's correlation of labels and predictions."""
        return self._figures()["correlation"]

    def scores(self) -> dict[str, float]:
        figures = self._figures()
        return {name: figures[name] for name in ("rmse", "mae", "r2")}

    def _measure(self, batch: Batch) -> Totals:
        batch.require_columns()
        batch.require_finite()
        labels, predictions = batch.labels.astype(np.float64), batch.predictions.astype(np.float64)
        errors = predictions - labels
        weights = np.broadcast_to(batch.weights, errors.shape)
        return _moments(weights, {"label_mean": labels, "prediction_mean": predictions}) | {
            "squared_error": batch.total(errors**2),
            "absolute_error": batch.total(np.abs(errors)),
        }

    def _combine(self, parts: list[Totals]) -> Totals:
        # The spread of the whole is that within the parts, plus that between their means.
        stacked = {name: np.array([part[name] for part in parts]) for name in parts[0]}
        between = _moments(stacked["weight"], {name: stacked[name] for name in _MOMENTS["joint_spread"]})
        sums = super()._combine(parts)
        return sums | between | {name: sums[name] + between[name] for name in _MOMENTS}

    def _figures(self) -> dict[str, float]:
        return {name: macro(values) for name, values in self.per_column.items()}

    def _tables(self) -> list[Table]:
        return [self._table("column", self.per_column)] if self._columns > 1 else []


def _moments(weights: NDArray, values: dict[str, NDArray]) -> Totals:
    """The weight, means and spreads of each column."""
    totals, deviations = {"weight": weights.sum(axis=0)}, {}
    for name, rows in values.items():
        # Measuring from one of the values keeps the spread of a constant column at exactly zero.
        start = np.take_along_axis(rows, weights.argmax(axis=0)[None], 0)[0] if len(rows) else 0.0
        offset = np.einsum("rc,rc->c", weights, rows - start) / np.where(
            totals["weight"], totals["weight"], 1
        )
        totals[name] = start + offset
        deviations[name] = rows - totals[name]
    for name, (a, b) in _MOMENTS.items():
        totals[name] = np.einsum("rc,rc,rc->c", weights, deviations[a], deviations[b])
    return totals
