"""The methods of `sd.loss`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import cross_entropies, ctc, losses, prediction_losses


class Losses(Namespace):
    """`sd.loss`. Labels come first, then predictions or logits, then `weights` and `reduction`."""

    # Regression
    mean_squared_error = method(prediction_losses.MeanSquaredError)
    absolute_difference = method(prediction_losses.AbsoluteDifference)
    huber_loss = method(prediction_losses.HuberLoss)
    log_poisson = method(prediction_losses.LogPoisson)
    cosine_distance = method(prediction_losses.CosineDistanceLoss)
    mean_pairwise_squared_error = method(prediction_losses.MeanPairwiseSquaredError)

    # Two classes
    sigmoid_cross_entropy = method(cross_entropies.SigmoidCrossEntropy)
    weighted_cross_entropy_with_logits = method(cross_entropies.WeightedCrossEntropyWithLogits)
    log_loss = method(prediction_losses.LogLoss)
    hinge_loss = method(prediction_losses.HingeLoss)

    # Many classes
    softmax_cross_entropy = method(cross_entropies.SoftmaxCrossEntropy)
    sparse_softmax_cross_entropy = method(cross_entropies.SparseSoftmaxCrossEntropy)
    kl_divergence = method(cross_entropies.KlDivergence)
    ctc_loss = method(ctc.CtcLoss)

    # Penalties
    l2_loss = method(losses.L2Loss)
