"""Losses. Each takes labels first, never broadcasts them, and averages by default."""

import math
from dataclasses import KW_ONLY
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from samediff.core.errors import ArgumentError, ShapeError, require_choice
from samediff.core.types import BOOL, TensorType
from samediff.ops.catalogue.indexing import checked_indices
from samediff.ops.catalogue.unary import clip
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand, IndexOperand, Operand

MEANS = ("mean", "mean_by_nonzero_weight_count", "mean_by_weight")
# Labels made by arithmetic, as in mixup, can leave the range from 0 to 1 by rounding.
_LABEL_SLACK = 1e-3


class Loss(DifferentialFunction, register=False):
    """An op of `sd.loss`. If a graph has just one, it need not be declared."""

    accumulates = True


class L2Loss(Loss):
    """`sum(x ** 2) / 2`."""

    x: FloatOperand

    op_name = "l2_loss"

    def forward(self, x: Array) -> Array:
        return jnp.square(x).sum() / 2


class WeightedLoss(Loss, register=False):
    """A loss made of terms that are weighted and then reduced. Subclasses give `terms`.

    `weights` is a scalar, has the leading axes of the terms, or has all their axes and broadcasts.
    `reduction` is "none", "sum", "mean_by_weight", or "mean", which divides by the number of terms whose
    weight is not zero (its long name is "mean_by_nonzero_weight_count").
    """

    _: KW_ONLY
    reduction: str = "mean"

    # Whether one term covers the whole last axis of the predictions.
    over_classes: ClassVar[bool] = False

    def terms(self, labels: Array, predictions: Array) -> Array:
        """The loss of each element or example."""
        raise NotImplementedError

    def check_domain(self, labels: Array, predictions: Array, ctx: Context) -> None:
        """Refuse labels and predictions that are outside the loss's domain."""

    def label_shape(self, predictions: Array) -> tuple[int, ...]:
        """The shape that the labels must have."""
        return predictions.shape

    def forward(self, labels: Array, predictions: Array, weights: Array | None, *, ctx: Context) -> Array:
        require_choice("reduction", self.reduction, ("none", "sum", *MEANS))
        self._check_shapes(labels, predictions)
        if weights is None:
            self.check_domain(labels, predictions, ctx)
            terms = self.terms(labels, predictions)
        else:
            terms = self._weighted_terms(labels, predictions, self._spread(weights, predictions), ctx)
        if self.reduction in MEANS:
            divisor = self.divisor(predictions, weights)
            return jnp.where(divisor == 0, 0, terms.sum() / jnp.where(divisor == 0, 1, divisor))
        return terms.sum() if self.reduction == "sum" else terms

    def divisor(self, predictions: Array, weights: Array | None) -> Array:
        """What a mean divides the sum of the terms by."""
        if weights is None:
            return jnp.asarray(math.prod(self._term_shape(predictions)), predictions.dtype)
        weights = self._spread(weights, predictions)
        return (weights if self.reduction == "mean_by_weight" else weights != 0).sum().astype(weights.dtype)

    def _term_shape(self, predictions: Array) -> tuple[int, ...]:
        return predictions.shape[:-1] if self.over_classes else predictions.shape

    def _check_shapes(self, labels: Array, predictions: Array) -> None:
        if self.over_classes and (predictions.ndim == 0 or predictions.shape[-1] < 2):
            raise ShapeError(
                "The logits need a last axis of at least two classes; with one, the loss is always 0. "
                "For a single score, use sigmoid_cross_entropy."
            )
        expected = self.label_shape(predictions)
        if labels.shape != expected:
            repair = ""
            if expected and labels.size == math.prod(expected):
                repair = f" Reshape them: labels.reshape({', '.join(map(str, (-1, *expected[1:])))})."
            elif self.over_classes:
                repair = (
                    " Class numbers go to sparse_softmax_cross_entropy, and one-hot rows to "
                    "softmax_cross_entropy."
                )
            raise ShapeError(
                f"The labels have the shape {list(labels.shape)} but need {list(expected)}, "
                f"and are never broadcast.{repair}"
            )

    def _spread(self, weights: Array, predictions: Array) -> Array:
        shape = self._term_shape(predictions)
        if weights.ndim > len(shape) or any(
            w not in (1, s) for w, s in zip(weights.shape, shape, strict=False)
        ):
            raise ShapeError(
                f"Weights of the shape {list(weights.shape)} do not fit terms of the shape {list(shape)}. "
                "Their axes are matched from the first, so that a vector weights the examples."
            )
        return jnp.broadcast_to(_with_rank(weights, len(shape)), shape)

    def _weighted_terms(self, labels: Array, predictions: Array, weights: Array, ctx: Context) -> Array:
        """A term with no weight adds nothing to the loss or its gradient, whatever its inputs hold."""
        unused = weights == 0
        self.check_domain(*_replaced(unused, labels, predictions), ctx)
        # Finite terms stay, because the gradient of a zero weight is still its term.
        finite = jnp.isfinite(predictions).all(-1) if self.over_classes else jnp.isfinite(predictions)
        broken = unused & ~(finite & jnp.isfinite(lax.stop_gradient(self.terms(labels, predictions))))
        return weights * self.terms(*_replaced(broken, labels, predictions))


class WeightMask(DifferentialFunction):
    """Which elements of a loss's labels or predictions, `like`, have `weights` that are not zero."""

    weights: Operand
    like: Operand

    def output_types(self, weights: TensorType, like: TensorType) -> TensorType:
        return TensorType(like.shape, BOOL)

    def forward(self, weights: Array, like: Array) -> Array:
        return jnp.broadcast_to(_with_rank(weights != 0, like.ndim), like.shape)


def _replaced(terms: Array, labels: Array, predictions: Array) -> tuple[Array, Array]:
    """The inputs of a loss, with values that every loss takes in the place of those of the marked terms."""
    return (
        jnp.where(_with_rank(terms, labels.ndim), 0, labels),
        jnp.where(_with_rank(terms, predictions.ndim), 0.5, predictions),
    )


def _with_rank(x: Array, rank: int) -> Array:
    return x.reshape(x.shape + (1,) * (rank - x.ndim))


def _check_probabilities(labels: Array, ctx: Context) -> None:
    inside = (labels >= -_LABEL_SLACK) & (labels <= 1 + _LABEL_SLACK)
    ctx.check(inside, "The label {label} is out of range: it must be from 0 to 1.", label=labels)


def _times(factor: Array, value: Array) -> Array:
    """`factor * value`, where 0 times an infinity is 0."""
    return factor * jnp.where((factor == 0) & jnp.isinf(value), 0, value)


class PredictionLoss(WeightedLoss, register=False):
    """A loss of predictions that have the labels' shape."""

    labels: FloatOperand
    predictions: FloatOperand
    weights: FloatOperand | None = None


class MeanSquaredError(PredictionLoss):
    """`(predictions - labels) ** 2`."""

    def terms(self, labels: Array, predictions: Array) -> Array:
        return jnp.square(predictions - labels)


class AbsoluteDifference(PredictionLoss):
    """`abs(predictions - labels)`. Its slope at 0 is 0."""

    def terms(self, labels: Array, predictions: Array) -> Array:
        error = predictions - labels
        return error * jnp.sign(error)


class HuberLoss(PredictionLoss):
    """Half the squared error up to an error of `delta`, and linear beyond it."""

    _: KW_ONLY
    delta: float = 1.0

    def terms(self, labels: Array, predictions: Array) -> Array:
        if self.delta <= 0:
            raise ArgumentError(f"delta must be positive, not {self.delta}.")
        error = predictions - labels
        slope = clip(error, -self.delta, self.delta)
        return slope * (error - slope / 2)


class HingeLoss(PredictionLoss):
    """`max(0, 1 - (2 * labels - 1) * predictions)`, for labels that are 0 or 1."""

    def check_domain(self, labels: Array, predictions: Array, ctx: Context) -> None:
        _check_probabilities(labels, ctx)

    def terms(self, labels: Array, predictions: Array) -> Array:
        return jax.nn.relu(1 - (2 * labels - 1) * predictions)


class LogLoss(PredictionLoss):
    """Binary cross-entropy of probabilities, with `epsilon` added inside each logarithm.

    Nothing is clipped, so a certain but wrong prediction costs infinity. If you have the logits,
    `sigmoid_cross_entropy` is more accurate.
    """

    _: KW_ONLY
    epsilon: float = 0.0

    def check_domain(self, labels: Array, predictions: Array, ctx: Context) -> None:
        _check_probabilities(labels, ctx)
        message = "The prediction {value} is not a probability. For logits, use sigmoid_cross_entropy."
        ctx.check(~((predictions < 0) | (predictions > 1)), message, value=predictions)

    def terms(self, labels: Array, predictions: Array) -> Array:
        def side(label: Array, probability: Array) -> Array:
            probability += self.epsilon
            return label * jnp.log(jnp.where((label == 0) & (probability == 0), 1, probability))

        return -side(labels, predictions) - side(1 - labels, 1 - predictions)


class CrossEntropy(WeightedLoss, register=False):
    """A loss of logits. `label_smoothing` moves that share of each label evenly onto all classes."""

    labels: FloatOperand
    logits: FloatOperand
    weights: FloatOperand | None = None
    _: KW_ONLY
    label_smoothing: float = 0.0

    def check_domain(self, labels: Array, predictions: Array, ctx: Context) -> None:
        _check_probabilities(labels, ctx)

    def smoothed(self, labels: Array, classes: int) -> Array:
        """The labels after smoothing."""
        if not 0 <= self.label_smoothing <= 1:
            raise ArgumentError(f"label_smoothing must be from 0 to 1, not {self.label_smoothing}.")
        if not self.label_smoothing:
            return labels
        return labels * (1 - self.label_smoothing) + self.label_smoothing / classes


class SigmoidCrossEntropy(CrossEntropy):
    """Binary cross-entropy of `sigmoid(logits)`, for labels from 0 to 1. It is accurate for any logit."""

    def terms(self, labels: Array, predictions: Array) -> Array:
        labels = self.smoothed(labels, 2)
        return _times(labels, jax.nn.softplus(-predictions)) + _times(
            1 - labels, jax.nn.softplus(predictions)
        )


class SoftmaxCrossEntropy(CrossEntropy):
    """Cross-entropy of `softmax(logits)` over the last axis, for one-hot or soft labels."""

    over_classes = True

    def terms(self, labels: Array, predictions: Array) -> Array:
        return -_times(self.smoothed(labels, labels.shape[-1]), jax.nn.log_softmax(predictions)).sum(-1)


class SparseSoftmaxCrossEntropy(SoftmaxCrossEntropy):
    """Cross-entropy of `softmax(logits)` over the last axis, for labels that are class numbers from 0."""

    labels: IndexOperand

    def label_shape(self, predictions: Array) -> tuple[int, ...]:
        return predictions.shape[:-1]

    def check_domain(self, labels: Array, predictions: Array, ctx: Context) -> None:
        checked_indices(labels, predictions.shape[-1], ctx, what="label")

    def terms(self, labels: Array, predictions: Array) -> Array:
        one_hot = labels.astype("int32")[..., None] == jnp.arange(predictions.shape[-1], dtype="int32")
        return super().terms(one_hot.astype(predictions.dtype), predictions)
