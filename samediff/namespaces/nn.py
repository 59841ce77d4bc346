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

    linear = method(linalg.Linear)
    relu_layer = method(projections.ReluLayer)
    bias_add = method(linalg.BiasAdd)
    relu = method(activations.Relu)
    relu6 = method(activations.Relu6)
    leaky_relu = method(activations.LeakyRelu)
    elu = method(activations.Elu)
    selu = method(activations.Selu)
    gelu = method(activations.Gelu)
    swish = method(activations.Swish)
    sigmoid = method(activations.Sigmoid)
    log_sigmoid = method(activations.LogSigmoid)
    hard_tanh = method(activations.HardTanh)
    softplus = method(activations.Softplus)
    softsign = method(activations.Softsign)
    softmax = method(activations.Softmax)
    log_softmax = method(activations.LogSoftmax)
    tanh = method(unary.Tanh)
    batch_norm = method(normalization.BatchNorm)
    layer_norm = method(normalization.LayerNorm)
    rms_norm = method(normalization.RmsNorm)
    group_norm = method(normalization.GroupNorm)
    instance_norm = method(normalization.InstanceNorm)
    dot_product_attention = method(attention.DotProductAttention)
    multi_head_dot_product_attention = method(attention.MultiHeadDotProductAttention)
    rotary_embedding = method(attention.RotaryEmbedding)
    pad = method(shapes.Pad)
    dropout = method(dropout.Dropout)
    top_k = method(sorting.TopK)
    crelu = method(activations.Crelu)
    prelu = method(activations.Prelu)
    mish = method(activations.Mish)
    precise_gelu = method(activations.PreciseGelu)
    hard_sigmoid = method(activations.HardSigmoid)
    hard_tanh_derivative = method(activations.HardTanhDerivative)
    leaky_relu_derivative = method(activations.LeakyReluDerivative)
    sigmoid_derivative = method(activations.SigmoidDerivative)
    softmax_derivative = method(activations.SoftmaxDerivative)
    softsign_derivative = method(activations.SoftsignDerivative)
