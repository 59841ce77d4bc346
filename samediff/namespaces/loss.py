"""The methods of `sd.loss`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import losses


class Losses(Namespace):
    """`sd.loss`. Labels come first, then predictions or logits, then `weights` and `reduction`."""

    mean_squared_error = method(losses.MeanSquaredError)
    absolute_difference = method(losses.AbsoluteDifference)
    huber_loss = method(losses.HuberLoss)
    hinge_loss = method(losses.HingeLoss)
    log_loss = method(losses.LogLoss)
    sigmoid_cross_entropy = method(losses.SigmoidCrossEntropy)
    softmax_cross_entropy = method(losses.SoftmaxCrossEntropy)
    sparse_softmax_cross_entropy = method(losses.SparseSoftmaxCrossEntropy)
    l2_loss = method(losses.L2Loss)
