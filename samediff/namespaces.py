"""The op methods: `sd.<op>`, `sd.math`, `sd.nn`, `sd.cnn`, `sd.linalg` and `sd.loss`."""

import inspect
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from samediff.graph.graph import Graph
from samediff.graph.variable import apply_class, plain_signature
from samediff.ops import (
    DifferentialFunction,
    activations,
    attention,
    binary,
    convolution,
    dropout,
    indexing,
    linalg,
    losses,
    normalization,
    pooling,
    reductions,
    shapes,
    state,
    unary,
)

P = ParamSpec("P")
Out = TypeVar("Out")


class Namespace:
    """A group of methods that add ops to one graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph


def method(op_class: Callable[P, DifferentialFunction[Out]]) -> Callable[Concatenate[Namespace, P], Out]:
    """A namespace method with the signature and the docstring of an op class."""

    def call(self: Namespace, /, *args: P.args, **kwargs: P.kwargs) -> Out:
        return apply_class(self._graph, op_class, *args, **kwargs)

    owner = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(call)["__signature__"] = inspect.Signature([owner, *plain_signature(op_class).parameters.values()])
    call.__doc__, call.__name__ = op_class.__doc__, vars(op_class)["op_name"]
    return call


class BaseOps(Namespace):
    """The ops that are methods of `SameDiff` itself."""

    identity = method(unary.Identity)
    stop_gradient = method(unary.StopGradient)
    cast_to = method(unary.CastTo)
    clip_by_value = method(unary.ClipByValue)
    assign = method(state.Assign)
    eq = method(binary.Eq)
    neq = method(binary.Neq)
    lt = method(binary.Lt)
    lte = method(binary.Lte)
    gt = method(binary.Gt)
    gte = method(binary.Gte)
    where = method(binary.Where)
    mmul = method(linalg.Matmul)
    sum = method(reductions.Sum)
    prod = method(reductions.Prod)
    mean = method(reductions.Mean)
    max = method(reductions.Max)
    min = method(reductions.Min)
    all = method(reductions.All)
    any = method(reductions.Any)
    variance = method(reductions.Variance)
    standard_deviation = method(reductions.StandardDeviation)
    norm1 = method(reductions.Norm1)
    norm2 = method(reductions.Norm2)
    squared_norm = method(reductions.SquaredNorm)
    argmax = method(reductions.Argmax)
    argmin = method(reductions.Argmin)
    cumsum = method(reductions.Cumsum)
    cumprod = method(reductions.Cumprod)
    shape = method(shapes.Shape)
    size = method(shapes.Size)
    zeros_like = method(shapes.ZerosLike)
    ones_like = method(shapes.OnesLike)
    fill = method(shapes.Fill)
    reshape = method(shapes.Reshape)
    flatten_from = method(shapes.FlattenFrom)
    transpose = method(shapes.Transpose)
    permute = method(shapes.Transpose)
    expand_dims = method(shapes.ExpandDims)
    squeeze = method(shapes.Squeeze)
    broadcast_to = method(shapes.BroadcastTo)
    tile = method(shapes.Tile)
    reverse = method(shapes.Reverse)
    concat = method(shapes.Concat)
    stack = method(shapes.Stack)
    split = method(shapes.Split)
    gather = method(indexing.Gather)
    one_hot = method(indexing.OneHot)


class Math(Namespace):
    """`sd.math`: arithmetic, logic and elementary functions."""

    add = method(binary.Add)
    sub = method(binary.Sub)
    mul = method(binary.Mul)
    div = method(binary.Div)
    floor_div = method(binary.FloorDiv)
    mod = method(binary.Mod)
    floor_mod = method(binary.Mod)
    pow = method(binary.Pow)
    max = method(binary.Maximum)
    min = method(binary.Minimum)
    squared_difference = method(binary.SquaredDifference)
    and_ = method(binary.And)
    or_ = method(binary.Or)
    xor = method(binary.Xor)
    not_ = method(binary.Not)
    neg = method(unary.Neg)
    abs = method(unary.Abs)
    sign = method(unary.Sign)
    square = method(unary.Square)
    sqrt = method(unary.Sqrt)
    rsqrt = method(unary.Rsqrt)
    reciprocal = method(unary.Reciprocal)
    exp = method(unary.Exp)
    expm1 = method(unary.Expm1)
    log = method(unary.Log)
    log1p = method(unary.Log1p)
    sin = method(unary.Sin)
    cos = method(unary.Cos)
    tan = method(unary.Tan)
    atan = method(unary.Atan)
    tanh = method(unary.Tanh)
    erf = method(unary.Erf)
    floor = method(unary.Floor)
    ceil = method(unary.Ceil)
    round = method(unary.Round)
    clip_by_value = method(unary.ClipByValue)
    is_nan = method(unary.IsNan)
    is_infinite = method(unary.IsInfinite)
    is_finite = method(unary.IsFinite)
    sum = method(reductions.Sum)
    prod = method(reductions.Prod)
    mean = method(reductions.Mean)
    reduce_max = method(reductions.Max)
    reduce_min = method(reductions.Min)
    norm1 = method(reductions.Norm1)
    norm2 = method(reductions.Norm2)
    squared_norm = method(reductions.SquaredNorm)
    logsumexp = method(reductions.Logsumexp)
    embedding_lookup = method(indexing.EmbeddingLookup)


class NN(Namespace):
    """`sd.nn`: activations, and the building blocks of networks."""

    linear = method(linalg.Linear)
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
    dot_product_attention = method(attention.DotProductAttention)
    pad = method(shapes.Pad)
    dropout = method(dropout.Dropout)


class CNN(Namespace):
    """`sd.cnn`: convolution and pooling."""

    conv2d = method(convolution.Conv2D)
    depthwise_conv2d = method(convolution.DepthwiseConv2D)
    max_pooling2d = method(pooling.MaxPooling2D)
    avg_pooling2d = method(pooling.AvgPooling2D)


class Linalg(Namespace):
    """`sd.linalg`: matrix products."""

    matmul = method(linalg.Matmul)
    mmul = method(linalg.Matmul)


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
