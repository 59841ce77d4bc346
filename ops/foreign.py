"""What ND4J, ONNX and TensorFlow call the built-in ops."""

from typing import NamedTuple

# ND4J's names are listed where they differ from ours. A dash means that no single op does the same job.
_TABLE = """
abs                          Abs                       Abs
absolute_difference          -                         -                       absolute_difference_loss
acos                         Acos                      Acos
acosh                        Acosh                     Acosh
add                          Add                       AddV2                   add_scalar
adjust_contrast              -                         AdjustContrastv2        adjust_contrast_v2
adjust_hue                   -                         AdjustHue
adjust_saturation            -                         AdjustSaturation
all                          -                         All
amax                         -                         -                       reduce_normmax
and                          And                       LogicalAnd
any                          -                         Any
argmax                       ArgMax                    ArgMax
argmin                       ArgMin                    ArgMin
argwhere                     -                         Where
asin                         Asin                      Asin
asinh                        Asinh                     Asinh
assert_that                  -                         Assert
assign                       -                         Assign
atan                         Atan                      Atan
atan2                        -                         Atan2                   tf_atan2
atanh                        Atanh                     Atanh
avg_pooling1d                AveragePool               -
avg_pooling2d                AveragePool               AvgPool                 avgpool2d
avg_pooling3d                AveragePool               AvgPool3D               avgpool3dnew
batch_mmul                   -                         -                       batched_gemm
batch_norm                   BatchNormalization        FusedBatchNormV3        batchnorm
batch_to_space               -                         BatchToSpaceND
bernoulli                    Bernoulli                 -                       distribution_bernoulli
betainc                      -                         Betainc
bias_add                     -                         BiasAdd                 biasadd
binomial                     -                         StatelessRandomBinomial distribution_binomial
bitcast                      BitCast                   Bitcast
bitwise_and                  BitwiseAnd                BitwiseAnd
bitwise_not                  BitwiseNot                Invert
bitwise_or                   BitwiseOr                 BitwiseOr
bitwise_xor                  BitwiseXor                BitwiseXor
blackman_window              BlackmanWindow            -
boolean_mask                 Compress                  -
broadcast_to                 Expand                    BroadcastTo
cast_to                      Cast                      Cast                    cast
categorical                  Multinomial               Multinomial
ceil                         Ceil                      Ceil
cholesky                     -                         Cholesky
clip_by_avg_norm             -                         -                       clipbyavgnorm
clip_by_norm                 -                         -                       clipbynorm
clip_by_value                Clip                      ClipByValue             ClipByValue
col2im                       Col2Im                    -
concat                       Concat                    ConcatV2
conv1d                       Conv                      -
conv2d                       Conv                      Conv2D
conv3d                       Conv                      Conv3D                  conv3dnew
cos                          Cos                       Cos
cosh                         Cosh                      Cosh
cosine_distance              -                         -                       cosinedistance
cosine_similarity            -                         -                       cosinesimilarity
count_nonzero                -                         -                       countNonZero
count_zero                   -                         -                       countZero
crop_and_resize              -                         CropAndResize
cross                        -                         Cross
ctc_loss                     -                         CTCLossV2
cumprod                      CumProd                   Cumprod
cumsum                       CumSum                    Cumsum
deconv1d                     ConvTranspose             -
deconv2d                     ConvTranspose             Conv2DBackpropInput
deconv3d                     ConvTranspose             Conv3DBackpropInputV2
depth_to_space               DepthToSpace              DepthToSpace
depthwise_conv2d             -                         DepthwiseConv2dNative
diag                         -                         Diag
diag_part                    -                         DiagPart
digamma                      -                         Digamma
dilation2d                   -                         Dilation2D
div                          Div                       RealDiv                 divide div_scalar
dot_product_attention        Attention                 -
dropout                      Dropout                   -
dynamic_partition            -                         DynamicPartition
dynamic_stitch               -                         DynamicStitch
eig                          -                         Eig
eigh                         -                         SelfAdjointEigV2
eigvalsh                     -                         SelfAdjointEigV2
einsum                       Einsum                    Einsum
elu                          Elu                       Elu
embedding_lookup             Gather                    GatherV2
eq                           Equal                     Equal                   equals equals_scalar
erf                          Erf                       Erf
erfc                         -                         Erfc
erfinv                       -                         Erfinv
euclidean_distance           -                         -                       euclidean
exp                          Exp                       Exp
expand_dims                  Unsqueeze                 ExpandDims
expm1                        Expm1                     Expm1
exponential                  -                         -                       random_exponential
extract_image_patches        -                         ExtractImagePatches
eye                          EyeLike                   -
fft                          DFT                       FFT
fft2                         -                         FFT2D
fftn                         -                         FFTND
fill                         ConstantOfShape           Fill
floor                        Floor                     Floor
floor_div                    -                         FloorDiv                floordiv
fmod                         Mod                       TruncateMod             fmod_scalar
full_like                    -                         -                       set_scalar
gamma                        -                         RandomGamma
gather                       Gather                    GatherV2
gather_nd                    GatherND                  GatherNd
gelu                         Gelu                      -
grid_sample                  GridSample                -
group_norm                   GroupNormalization        -
gru                          GRU                       -
gru_cell                     -                         GRUBlockCell            gruCell
gt                           Greater                   Greater                 greater greaterthan_scalar
gte  GreaterOrEqual  GreaterEqual  greater_equal  greaterthanorequal_scalar
hamming_distance             -                         -                       hammingdistance
hamming_window               HammingWindow             -
hann_window                  HannWindow                -
hard_sigmoid                 HardSigmoid               -
hard_tanh                    -                         -                       hardtanh
hard_tanh_derivative         -                         -                       hardtanhderivative
hsv_to_rgb                   -                         HSVToRGB
identity                     Identity                  Identity
if_cond                      If                        If
ifft                         DFT                       IFFT
ifft2                        -                         IFFT2D
ifftn                        -                         IFFTND
igamma                       -                         Igamma
igammac                      -                         Igammac
image_resize                 Resize                    -
instance_norm                InstanceNormalization     -
integers                     -                         RandomUniformInt
invert_permutation           -                         InvertPermutation
irfft                        -                         IRFFT
is_finite                    -                         IsFinite                isfinite
is_infinite                  IsInf                     IsInf                   isinf
is_max                       -                         -                       ismax
is_nan                       IsNaN                     IsNan                   isnan
jaccard_distance             -                         -                       jaccarddistance
l2_loss                      -                         L2Loss
layer_norm                   LayerNormalization        -
leaky_relu                   LeakyRelu                 LeakyRelu               leakyrelu
leaky_relu_derivative        -                         -                       leakyreluderivative
left_shift                   BitShift                  LeftShift               shift_bits
left_shift_cyclic            -                         -                       cyclic_shift_bits
lgamma                       -                         Lgamma
linear                       Gemm                      -                       xw_plus_b
linspace                     -                         LinSpace                lin_space
list_diff                    -                         ListDiff                listdiff
local_response_normalization LRN                       LRN                     lrn
log                          Log                       Log                     log_x
log1p                        Log1p                     Log1p
log_entropy                  -                         -                       logentropy
log_normal                   -                         -                       distribution_lognormal
log_poisson                  -                         -                       log_poisson_loss
log_sigmoid                  -                         -                       logsigmoid
log_softmax                  LogSoftmax                LogSoftmax
logsumexp                    ReduceLogSumExp           -                       reduce_logsumexp
lstm_block                   -                         BlockLSTM               lstmBlock
lstm_cell                    -                         LSTMBlockCell           lstmBlockCell
lstm_layer                   LSTM                      -                       lstmLayer
lstsq                        -                         MatrixSolveLs
lt                           Less                      Less                    less lessthan_scalar
lte  LessOrEqual  LessEqual  less_equal  lessthanorequal_scalar
lu                           -                         Lu
manhattan_distance           -                         -                       manhattan
match_condition              -                         -                       match_condition_transform
matmul                       MatMul                    MatMul
matrix_band_part             -                         MatrixBandPart
matrix_determinant           Det                       MatrixDeterminant
matrix_diag                  -                         MatrixDiagV3
matrix_diag_part             -                         MatrixDiagPartV3
matrix_inverse               -                         MatrixInverse
max                          ReduceMax                 Max                     reduce_max
max_pool_with_argmax         MaxPool                   MaxPoolWithArgmax
max_pooling1d                MaxPool                   -
max_pooling2d                MaxPool                   MaxPool                 maxpool2d
max_pooling3d                MaxPool                   MaxPool3D               maxpool3dnew
maximum                      Max                       Maximum                 max_scalar
mean                         ReduceMean                Mean                    reduce_mean
mean_pairwise_squared_error  -                         -                       mean_pairwssqerr_loss
mean_squared_error           -                         -                       mean_sqerr_loss
merge_add                    Sum                       AddN                    mergeadd
merge_avg                    Mean                      -                       mergeavg
merge_max                    Max                       -                       mergemax
merge_max_index              -                         -                       mergemaxindex
min                          ReduceMin                 Min                     reduce_min
min_max                      -                         -                       min_max_datatype
minimum                      Min                       Minimum                 scalar_min
mish                         Mish                      -
mod                          Mod                       FloorMod                floormod
mul                          Mul                       Mul                     multiply mul_scalar
neg                          Neg                       Neg
neq                          -                         NotEqual                not_equals notequals_scalar
non_max_suppression          NonMaxSuppression         NonMaxSuppressionV3
nonzero                      NonZero                   -
norm1                        ReduceL1                  -                       reduce_norm1 asum
norm2                        ReduceL2                  EuclideanNorm           reduce_norm2
normal                       RandomNormal              RandomStandardNormal    distribution_gaussian
normal_truncated             -                         TruncatedNormal         distribution_truncated
not                          Not                       LogicalNot
one_hot                      OneHot                    OneHot                  onehot
ones                         ConstantOfShape           Fill
ones_like                    -                         OnesLike                ones_as
or                           Or                        LogicalOr
pad                          Pad                       PadV2
poisson                      -                         RandomPoissonV2
polygamma                    -                         Polygamma
pow                          Pow                       Pow                     Pow
prelu                        PRelu                     -
print                        -                         Print
prod                         ReduceProd                Prod                    reduce_prod
qr                           -                         Qr
range                        Range                     Range
rank                         -                         Rank
rdiv                         -                         -                       reversedivide rdiv_scalar
reciprocal                   Reciprocal                Reciprocal              Reciprocal
relu                         Relu                      Relu
relu6                        -                         Relu6
replace_where                -                         -                       car cas
resample                     Resize                    -
reshape                      Reshape                   Reshape                 set_shape
resize_bicubic               Resize                    ResizeBicubic
resize_bilinear              Resize                    ResizeBilinear
reverse                      -                         ReverseV2
reverse_sequence             ReverseSequence           ReverseSequence
rfft                         DFT                       RFFT
rgb_to_hsv                   -                         RGBToHSV
right_shift                  BitShift                  RightShift              rshift_bits
right_shift_cyclic           -                         -                       cyclic_rshift_bits
rms_norm                     RMSNormalization          -
roll                         -                         Roll
rotary_embedding             RotaryEmbedding           -
round                        Round                     Round
rsqrt                        -                         Rsqrt
rsub                         -                         -                       reversesubtract rsub_scalar
scan                         Scan                      -
scatter_add                  -                         ScatterAdd
scatter_div                  -                         ScatterDiv
scatter_max                  -                         ScatterMax
scatter_min                  -                         ScatterMin
scatter_mul                  -                         ScatterMul
scatter_nd_add               ScatterND                 TensorScatterAdd
scatter_nd_sub               -                         TensorScatterSub
scatter_nd_update            ScatterND                 TensorScatterUpdate
scatter_sub                  -                         ScatterSub
scatter_update               -                         ScatterUpdate           scatter_upd
segment_max                  -                         SegmentMax
segment_mean                 -                         SegmentMean
segment_min                  -                         SegmentMin
segment_prod                 -                         SegmentProd
segment_sum                  -                         SegmentSum
selu                         Selu                      Selu
separable_conv2d             -                         -                       sconv2d
set_diag                     -                         MatrixSetDiagV3         matrix_set_diag
shannon_entropy              -                         -                       shannonentropy
shape                        Shape                     Shape                   shape_of
shuffle                      -                         RandomShuffle
sigmoid                      Sigmoid                   Sigmoid
sigmoid_cross_entropy        -                         -                       sigm_cross_entropy_loss
sigmoid_derivative           -                         -                       sigmoid_bp
sign                         Sign                      Sign
sin                          Sin                       Sin
sinh                         Sinh                      Sinh
size                         Size                      Size
slice                        Slice                     Slice
slogdet                      -                         LogMatrixDeterminant
softmax                      Softmax                   Softmax
softmax_cross_entropy        -                         -                       softmax_cross_entropy_loss
softmax_derivative           -                         -                       softmax_bp
softplus                     Softplus                  Softplus
softsign                     Softsign                  Softsign
softsign_derivative          -                         -                       softsignderivative
solve                        -                         MatrixSolve
space_to_batch               -                         SpaceToBatchND
space_to_depth               SpaceToDepth              SpaceToDepth
sparse_softmax_cross_entropy  SoftmaxCrossEntropyLoss  -  sparse_softmax_cross_entropy_loss_with_logits
sparse_to_dense              -                         SparseToDense           compat_sparse_to_dense
split                        Split                     Split
split_v                      Split                     SplitV
sqrt                         Sqrt                      Sqrt
square                       -                         Square
squared_difference           -                         SquaredDifference       squaredsubtract
squared_norm                 ReduceSumSquare           -                       reduce_sqnorm
squeeze                      Squeeze                   Squeeze
sru_cell                     -                         -                       sruCell
stack                        -                         Pack
standard_deviation           -                         -                       std reduce_stdev
standardize                  MeanVarianceNormalization -
stft                         STFT                      -
stop_gradient                -                         StopGradient
strided_slice                Slice                     StridedSlice
sub                          Sub                       Sub                     subtract sub_scalar
sum                          ReduceSum                 Sum                     reduce_sum
svd                          -                         Svd
swish                        Swish                     -
take_along_axis              GatherElements            -
tan                          Tan                       Tan
tanh                         Tanh                      Tanh
tensor_mmul                  -                         -                       tensordot tensormmul
tile                         Tile                      Tile
top_k                        TopK                      TopKV2
transpose                    Transpose                 Transpose               permute
triangular_solve             -                         MatrixTriangularSolve
tril                         Trilu                     -
triu                         Trilu                     -
uniform                      RandomUniform             RandomUniform           distribution_uniform
unique                       Unique                    -
unsorted_segment_max         -                         UnsortedSegmentMax
unsorted_segment_min         -                         UnsortedSegmentMin
unsorted_segment_prod        -                         UnsortedSegmentProd
unsorted_segment_sum         -                         UnsortedSegmentSum
unstack                      -                         Unpack
upsampling2d                 Resize                    ResizeNearestNeighbor
upsampling3d                 Resize                    -
variance                     -                         -                       var reduce_variance
where                        Where                     SelectV2                Where
while_loop                   Loop                      While
xlogy                        -                         Xlogy
xor                          Xor                       -
zeros                        ConstantOfShape           Fill                    create
zeros_like                   -                         ZerosLike               zeroslike
zeta                         -                         Zeta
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
