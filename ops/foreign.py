"""What ND4J, ONNX and TensorFlow call the built-in ops."""

from typing import NamedTuple

# ND4J's names are listed where they differ from ours. A dash means that no single op does the same job.
_TABLE = """
abs                           Abs                      Abs
absolute_difference           -                        -                      absolute_difference_loss
add                           Add                      AddV2
all                           -                        All
and                           And                      LogicalAnd
any                           -                        Any
argmax                        ArgMax                   ArgMax
argmin                        ArgMin                   ArgMin
assign                        -                        Assign
atan                          Atan                     Atan
avg_pooling2d                 AveragePool              AvgPool                avgpool2d
batch_norm                    BatchNormalization       FusedBatchNormV3       batchnorm
bias_add                      -                        BiasAdd                biasadd
broadcast_to                  Expand                   BroadcastTo
cast_to                       Cast                     Cast                   cast
ceil                          Ceil                     Ceil
clip_by_value                 Clip                     ClipByValue            ClipByValue
concat                        Concat                   ConcatV2
conv2d                        Conv                     Conv2D
cos                           Cos                      Cos
cumprod                       CumProd                  Cumprod
cumsum                        CumSum                   Cumsum
depthwise_conv2d              -                        DepthwiseConv2dNative
div                           Div                      RealDiv                divide
dot_product_attention         Attention                -
dropout                       Dropout                  -
elu                           Elu                      Elu
eq                            Equal                    Equal                  equals
erf                           Erf                      Erf
exp                           Exp                      Exp
expand_dims                   Unsqueeze                ExpandDims
expm1                         -                        Expm1
fill                          ConstantOfShape          Fill
floor                         Floor                    Floor
floor_div                     -                        FloorDiv               floordiv
gather                        Gather                   GatherV2
gelu                          Gelu                     -
gt                            Greater                  Greater                greater
gte                           GreaterOrEqual           GreaterEqual           greater_equal
hard_tanh                     -                        -                      hardtanh
identity                      Identity                 Identity
is_finite                     -                        IsFinite               isfinite
is_infinite                   IsInf                    IsInf                  isinf
is_nan                        IsNaN                    IsNan                  isnan
l2_loss                       -                        L2Loss
layer_norm                    LayerNormalization       -
leaky_relu                    LeakyRelu                LeakyRelu              leakyrelu
linear                        Gemm                     -                      xw_plus_b
log                           Log                      Log                    log_x
log1p                         -                        Log1p
log_sigmoid                   -                        -                      logsigmoid
log_softmax                   LogSoftmax               LogSoftmax
logsumexp                     ReduceLogSumExp          -                      reduce_logsumexp
lt                            Less                     Less                   less
lte                           LessOrEqual              LessEqual              less_equal
matmul                        MatMul                   MatMul
max                           ReduceMax                Max                    reduce_max
max_pooling2d                 MaxPool                  MaxPool                maxpool2d
maximum                       Max                      Maximum
mean                          ReduceMean               Mean                   reduce_mean
mean_squared_error            -                        -                      mean_sqerr_loss
min                           ReduceMin                Min                    reduce_min
minimum                       Min                      Minimum
mod                           Mod                      FloorMod               floormod
mul                           Mul                      Mul                    multiply
neg                           Neg                      Neg
neq                           -                        NotEqual               not_equals
norm1                         ReduceL1                 -                      reduce_norm1
norm2                         ReduceL2                 EuclideanNorm          reduce_norm2
not                           Not                      LogicalNot
one_hot                       OneHot                   OneHot                 onehot
ones_like                     -                        OnesLike               ones_as
or                            Or                       LogicalOr
pad                           Pad                      PadV2
pow                           Pow                      Pow                    Pow
prod                          ReduceProd               Prod                   reduce_prod
reciprocal                    Reciprocal               Reciprocal             Reciprocal
relu                          Relu                     Relu
relu6                         -                        Relu6
reshape                       Reshape                  Reshape
reverse                       -                        ReverseV2
round                         Round                    Round
rsqrt                         -                        Rsqrt
selu                          Selu                     Selu
shape                         Shape                    Shape                  shape_of
sigmoid                       Sigmoid                  Sigmoid
sigmoid_cross_entropy         -                        -                      sigm_cross_entropy_loss
sign                          Sign                     Sign
sin                           Sin                      Sin
size                          Size                     Size
softmax                       Softmax                  Softmax
softmax_cross_entropy         -                        -                      softmax_cross_entropy_loss
softplus                      Softplus                 Softplus
softsign                      Softsign                 Softsign
split                         Split                    Split
sqrt                          Sqrt                     Sqrt
square                        -                        Square
squared_difference            -                        SquaredDifference      squaredsubtract
squared_norm                  ReduceSumSquare          -                      reduce_sqnorm
squeeze                       Squeeze                  Squeeze
stack                         -                        Pack
standard_deviation            -                        -                      std reduce_stdev
stop_gradient                 -                        StopGradient
sub                           Sub                      Sub                    subtract
sum                           ReduceSum                Sum                    reduce_sum
swish                         Swish                    -
tan                           Tan                      Tan
tanh                          Tanh                     Tanh
tile                          Tile                     Tile
transpose                     Transpose                Transpose              permute
variance                      -                        -                      var reduce_variance
where                         Where                    SelectV2               Where
xor                           Xor                      -
zeros_like                    -                        ZerosLike              zeroslike
sparse_softmax_cross_entropy  SoftmaxCrossEntropyLoss  -  sparse_softmax_cross_entropy_loss_with_logits
"""


class ForeignNames(NamedTuple):
    """The names of one op in other libraries."""

    onnx: str | None = None
    tensorflow: str | None = None
    native: tuple[str, ...] = ()


FOREIGN_NAMES = {
    ours: ForeignNames(onnx.strip("-") or None, tensorflow.strip("-") or None, tuple(native))
    for ours, onnx, tensorflow, *native in map(str.split, _TABLE.strip().splitlines())
}
