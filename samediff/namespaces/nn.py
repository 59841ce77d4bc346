"""The methods of `sd.nn`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import (
    activations,
    attention,
    dropout,
    linalg,
    normalization,
    projections,
    shapes,
    sorting,
    unary,
)


class NN(Namespace):
    """`sd.nn`: activations, and the building blocks of networks."""

    # Projections
    linear = method(linalg.Linear)
    relu_layer = method(projections.ReluLayer)
    bias_add = method(linalg.BiasAdd)

    # Activations
    relu = method(activations.Relu)
    relu6 = method(activations.Relu6)
    leaky_relu = method(activations.LeakyRelu)
    prelu = method(activations.Prelu)
    crelu = method(activations.Crelu)
    elu = method(activations.Elu)
    selu = method(activations.Selu)
    gelu = method(activations.Gelu)
    precise_gelu = method(activations.PreciseGelu)
    swish = method(activations.Swish)
    mish = method(activations.Mish)
    sigmoid = method(activations.Sigmoid)
    log_sigmoid = method(activations.LogSigmoid)
    hard_sigmoid = method(activations.HardSigmoid)
    tanh = method(unary.Tanh)
    hard_tanh = method(activations.HardTanh)
    softplus = method(activations.Softplus)
    softsign = method(activations.Softsign)
    softmax = method(activations.Softmax)
    log_softmax = method(activations.LogSoftmax)

    # Normalisation
    batch_norm = method(normalization.BatchNorm)
    layer_norm = method(normalization.LayerNorm)
    rms_norm = method(normalization.RmsNorm)
    group_norm = method(normalization.GroupNorm)
    instance_norm = method(normalization.InstanceNorm)

    # Attention
    dot_product_attention = method(attention.DotProductAttention)
    multi_head_dot_product_attention = method(attention.MultiHeadDotProductAttention)
    rotary_embedding = method(attention.RotaryEmbedding)

    # Dropping, padding and selecting
    dropout = method(dropout.Dropout)
    pad = method(shapes.Pad)
    top_k = method(sorting.TopK)

    # Derivatives of activations
    hard_tanh_derivative = method(activations.HardTanhDerivative)
    leaky_relu_derivative = method(activations.LeakyReluDerivative)
    sigmoid_derivative = method(activations.SigmoidDerivative)
    softmax_derivative = method(activations.SoftmaxDerivative)
    softsign_derivative = method(activations.SoftsignDerivative)
