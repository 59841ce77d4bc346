"""How well scores rank positives above negatives: ROC and precision-recall curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samediff.core.errors import ArgumentError, require_count
from samediff.core.markup import Markup, Table
from samediff.core.types import NDArray
from samediff.display.charts import MAX_LINES, line_chart
from samediff.evaluation.base import Evaluator, Name, Totals
from samediff.evaluation.batches import Batch, sigmoid
from samediff.evaluation.outcomes import macro, ratio


class Curve(NamedTuple):
    """One point for each threshold, from the highest down. A probability at the threshold is positive."""

    thresholds: NDArray
    false_positive_rate: NDArray
    recall: NDArray
    precision: NDArray

    @property
    def auc(self) -> float:
        """The area under recall against the false positive rate."""
        return float(np.trapezoid(self.recall, self.false_positive_rate))

    @property
    def auprc(self) -> float:
        """The area under precision against recall, with straight lines between the points."""
        return float(np.trapezoid(self.precision, self.recall))

    @property
    def average_precision(self) -> float:
        """The mean, over the positives, of the precision at which each is found."""
        return float(np.diff(self.recall) @ self.precision[1:])


class ROC(Evaluator):
    """ROC and precision-recall curves where each example has one class, given as a number or one-hot.

    With one or two columns the areas are those of class 1. With more, each class is set against the rest, and
    the areas are means over the classes for which they are defined.

    The curves are exact, which keeps every score. With `threshold_steps`, thresholds are the multiples of
    1 / steps, and memory stays flat. The other arguments are those of `Evaluator`.
    """

    _exclusive = True

    def __init__(
        self,
        labels: Name = None,
        predictions: Name = None,
        *,
        weights: Name = None,
        threshold_steps: int = 0,
        axis: int | None = -1,
        names: Sequence[object] | None = None,
        logits: bool | None = None,
    ) -> None:
        super().__init__(labels, predictions, weights=weights, axis=axis, names=names, logits=logits)
        require_count("threshold_steps", threshold_steps, 0)
        self.threshold_steps = threshold_steps

    @property
    def auc(self) -> float:
        """The area under the ROC curve: the chance that a positive scores above a negative."""
        return self._figures()["auc"]

    @property
    def auprc(self) -> float:
        """The area under the precision-recall curve, with straight lines between its points."""
        return self._figures()["auprc"]

    @property
    def average_precision(self) -> float:
        """The area under the precision-recall curve, taken as steps."""
        return self._figures()["average_precision"]

    def curves(self) -> list[Curve]:
        """The curve of each class or column; with two classes, only that of class 1."""
        return [self._curve(column) for column in range(len(self._totals["positives"]))]

    def curve(self) -> Curve:
        """The only curve."""
        curves = self.curves()
        if len(curves) > 1:
            raise ArgumentError(f"{self._title()} has {len(curves)} curves. Choose one from curves().")
        return curves[0]

    def scores(self) -> dict[str, float]:
        figures = self._figures()
        return {name: figures[name] for name in ("auc", "average_precision")}

    @property
    def _keeps_rows(self) -> bool:
        return not self.threshold_steps

    def _measure(self, batch: Batch) -> Totals:
        read = batch.probabilities if self.threshold_steps else batch.scores
        scores = read(exclusive=self._exclusive)
        if not self._exclusive:
            positive = batch.flags()
        elif batch.columns > 2:
            positive = batch.classes()[:, None] == np.arange(batch.columns)
        else:
            positive, scores = batch.classes()[:, None] == 1, scores[:, -1:]
        if not self.threshold_steps:
            positives, negatives = (batch.weights * positive).T, (batch.weights * ~positive).T
            return {"scores": scores.T, "positives": positives, "negatives": negatives}
        steps = self._steps()
        bins = np.searchsorted(steps, scores, side="right") - 1
        return {
            "positives": batch.histogram(bins, len(steps), positive),
            "negatives": batch.histogram(bins, len(steps), ~positive),
        }

    def _steps(self) -> NDArray:
        return np.arange(self.threshold_steps + 1) / self.threshold_steps

    def _combine(self, parts: list[Totals]) -> Totals:
        if self.threshold_steps:
            return super()._combine(parts)
        return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}

    def _curve(self, column: int) -> Curve:
        totals = self._totals
        positives, negatives = totals["positives"][column], totals["negatives"][column]
        scores = self._steps() if self.threshold_steps else totals["scores"][column]
        counted = np.flatnonzero(positives + negatives)
        if not counted.size:
            return Curve(*np.full((4, 2), np.nan))
        order = counted[np.argsort(-scores[counted])]
        scores = scores[order]
        last = np.append(scores[1:] != scores[:-1], True)  # equal scores cross a threshold together
        found, mistaken = (np.append(0, np.cumsum(side[order])[last]) for side in (positives, negatives))
        thresholds = sigmoid(scores[last]) if self.logits and not self.threshold_steps else scores[last]
        return Curve(
            np.append(np.inf, thresholds),
            ratio(mistaken, mistaken[-1]),
            ratio(found, found[-1]),
            np.append(1, (found[1:] / (found + mistaken)[1:])),
        )

    def _areas(self) -> dict[str, NDArray]:
        names = ("auc", "auprc", "average_precision")
        columns = range(len(self._totals["positives"]))
        areas = np.array([[getattr(curve, name) for name in names] for curve in map(self._curve, columns)])
        return dict(zip(names, areas.T, strict=True))

    def _figures(self) -> dict[str, float]:
        return {name: macro(areas) for name, areas in self._areas().items()}

    def _tables(self) -> list[Table]:
        support = self._totals["positives"].sum(axis=1)
        heading = "class" if self._exclusive else "column"
        return [self._table(heading, self._areas() | {"support": support})] if len(support) > 1 else []

    def _panels(self) -> list[Markup]:
        curves = [self._curve(column) for column in range(len(self._totals["positives"]))[:MAX_LINES]]
        named = dict(zip(self._names(len(curves)) if curves[1:] else [""], curves, strict=False))
        roc = {name: (curve.false_positive_rate, curve.recall) for name, curve in named.items()}
        found = {name: (curve.recall, curve.precision) for name, curve in named.items()}
        return [
            line_chart(roc, "false positive rate", "recall", unit=True, diagonal=True),
            line_chart(found, "recall", "precision", unit=True),
            *super()._panels(),
        ]


class ROCBinary(ROC):
    """A `ROC` of independent columns, each with labels of 0 and 1. Logits go through a sigmoid."""

    _exclusive = False
