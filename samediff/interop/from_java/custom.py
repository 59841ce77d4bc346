"""Mappings for the family that ND4J calls custom: the ops that take lists of arguments."""

from typing import Any

from samediff.core.types import FLOATS
from samediff.graph.variable import SDVariable
from samediff.interop.from_java.legacy import divide
from samediff.interop.from_java.tables import CUSTOM, apply_named, as_native, listed, run_native
from samediff.interop.importer import Importer
from samediff.interop.mappings import Unsupported
from samediff.ops.catalogue.statistics import Standardize
from samediff.ops.layouts import decode
from samediff.ops.native import look_up
from samediff.ops.native.table import sizes

# Elementwise ops, reductions, shapes, matrices, layers and losses
as_native(
    CUSTOM,
    """add subtract multiply reversesubtract squaredsubtract floormod maximum minimum Pow tf_atan2 equals
    not_equals less less_equal greater greater_equal boolean_and=and boolean_or=or boolean_xor=xor
    boolean_not=not bitwise_and bitwise_or bitwise_xor shift_bits rshift_bits cyclic_shift_bits
    cyclic_rshift_bits igamma igammac betainc lgamma digamma polygamma zeta square rint=round mergeadd
    mergeavg mergemax stop_gradient Where select=Where elu crelu softmax log_softmax

    argmax argmin cumsum cumprod moments reduce_logsumexp standardize zero_fraction is_non_decreasing
    is_strictly_increasing segment_max segment_mean segment_min segment_prod segment_sum reduce_max
    reduce_mean reduce_min reduce_norm1 reduce_norm2 reduce_prod reduce_sqnorm reduce_stdev reduce_sum
    reduce_variance

    concat gather gather_nd invert_permutation onehot pad permute transpose reshape reverse_sequence slice
    strided_slice stridedslice=strided_slice stack split_v scatter_add scatter_sub scatter_mul scatter_div
    scatter_max scatter_min scatter_upd scatter_nd_add scatter_nd_sub scatter_nd_update rank
    shape_of size size_at zeroslike zeros_like

    cholesky cross diag diag_part matrix_diag matrix_diag_part matrix_set_diag matrix_determinant
    matrix_inverse logdet solve trace triu

    conv1d conv2d conv3dnew deconv2d deconv3d depthwise_conv2d sconv2d avgpool2d avgpool3dnew maxpool2d
    maxpool3dnew upsampling2d upsampling3d lrn biasadd batchnorm xw_plus_b relu_layer dot_product_attention
    lstmLayer gruCell hsv_to_rgb rgb_to_hsv

    absolute_difference_loss cosine_distance_loss hinge_loss huber_loss l2_loss log_loss log_poisson_loss
    mean_pairwssqerr_loss mean_sqerr_loss sigm_cross_entropy_loss softmax_cross_entropy_loss
    sparse_softmax_cross_entropy_loss_with_logits weighted_cross_entropy_with_logits""",
)

# The importer gives every result the dtype that the file declares, which `i` or `t` may repeat.
CUSTOM("cast")(lambda im, x, *, i=(): x.cast_to(im.dtype))
CUSTOM("ones_as")(lambda im, x, *, i=(): im.sd.ones_like(x, im.dtype))
CUSTOM("identity_n")(lambda im, *inputs: inputs)
CUSTOM("reversedivide")(lambda im, x, y: divide(im, y, x))
CUSTOM("embedding_lookup")(lambda im, table, ids, *, i=(): im.sd.math.embedding_lookup(table, ids))
CUSTOM("broadcast_to")(lambda im, x, shape: im.sd.broadcast_to(x, shape))
CUSTOM("tile")(lambda im, x, counts=None, *, i=(): im.sd.tile(x, i if counts is None else counts))
CUSTOM("expand_dims")(lambda im, x, axis=None, *, i=(): im.sd.expand_dims(x, i or listed(im, axis, i)))
CUSTOM("reverse")(lambda im, x, axes=None, *, i=(): im.sd.reverse(x, listed(im, axes, i)))
CUSTOM("clipbynorm")(lambda im, x, *, t, i=None: im.sd.math.clip_by_norm(x, *t, axis=i))
CUSTOM("ClipByValue clipbyvalue")(lambda im, x, *bounds, t=(): im.sd.math.clip_by_value(x, *(bounds or t)))
CUSTOM("lin_space")(lambda im, *inputs, t=(), i=(): im.sd.linspace(*(inputs or t + i), dtype=im.dtype))
CUSTOM("range")(lambda im, *inputs, t=(), i=(): im.sd.range(*(inputs or t or i), dtype=im.dtype))
CUSTOM("fill")(lambda im, shape, *value, t=(): im.sd.fill(shape, *(value or t), dtype=im.dtype))
CUSTOM("Assert")(lambda im, condition, *data: im.sd.assert_that(condition))


@CUSTOM("mmul matmul tensordot tensormmul")
def _product(im: Importer, x: SDVariable, y: SDVariable, *, i: Any = (), t: Any = (), b: Any = ()) -> Any:
    """The kernels read the transposes from `i`. Java's copy of them in `b` does nothing."""
    return run_native(look_up("matmul" if im.node.op == "mmul" else im.node.op), im, x, y, i=i, t=t)


@CUSTOM("floordiv")
def _floor_div(im: Importer, x: SDVariable, y: SDVariable) -> Any:
    return x // y if {x.dtype, y.dtype} & FLOATS else divide(im, x, y)


@CUSTOM("mod")
def _mod(im: Importer, x: SDVariable, y: SDVariable) -> Any:
    return x % y if {x.dtype, y.dtype} & FLOATS else im.sd.math.fmod(x, y)


@CUSTOM("assign")
def _assign(im: Importer, x: SDVariable, y: SDVariable) -> Any:
    """It stores nothing."""
    return im.sd.where(im.sd.ones_like(x, "bool"), y, im.sd.zeros((), y.dtype))


@CUSTOM("squeeze")
def _squeeze(im: Importer, x: SDVariable, axes: Any = None, *, i: Any = ()) -> Any:
    """An axis whose size is not 1 is kept."""
    chosen = i or listed(im, axes, i)
    return x.squeeze([axis for axis in chosen if x.shape[axis] in (1, None)] if chosen else None)


def _count(im: Importer, stated: int | None = None) -> int:
    """The number of outputs, which an argument cannot make larger than the file has."""
    if stated not in (None, len(im.node.outputs)):
        raise Unsupported(f"it has {len(im.node.outputs)} outputs, and is to give {stated}")
    return len(im.node.outputs)


@CUSTOM("unstack")
def _unstack(im: Importer, x: SDVariable, *, i: Any) -> Any:
    return im.sd.unstack(x, i[0], _count(im, x.shape[i[0]]))


@CUSTOM("split")
def _split(im: Importer, *inputs: SDVariable, i: Any) -> Any:
    """With two inputs, the scalar is the axis."""
    *axis, x = sorted(inputs, key=lambda each: each.ndim)
    return im.sd.split(x, _count(im, i[0]), *(listed(im, axis[0], ()) if axis else i[1:]))


@CUSTOM("dynamic_partition")
def _partition(im: Importer, x: SDVariable, partitions: SDVariable, *, i: Any) -> Any:
    return im.sd.dynamic_partition(x, partitions, _count(im, *i))


@CUSTOM("unsorted_segment_sum unsorted_segment_mean unsorted_segment_prod unsorted_segment_sqrt_n")
def _segments(im: Importer, x: SDVariable, ids: SDVariable, *count: Any, i: Any = ()) -> Any:
    return apply_named(im, im.node.op, x, ids, *(count or i))


@CUSTOM("depth_to_space space_to_depth")
def _blocks(im: Importer, x: SDVariable, *, i: Any) -> Any:
    size, channels_last = i
    data_format = decode("channels_last", channels_last, ("NCHW", "NHWC"))
    return apply_named(im, im.node.op, x, size, data_format=data_format)


@CUSTOM("prelu")
def _prelu(im: Importer, x: SDVariable, alpha: SDVariable, *, i: Any = ()) -> Any:
    """`alpha` has the size of one example, less the axes in `i`, which share it."""
    shared, axes = {axis % x.ndim for axis in i}, range(1, x.ndim)
    shape = [1 if axis in shared else sizes(im.sd.apply, x, [axis])[0] for axis in axes]
    return im.sd.nn.prelu(x, alpha.reshape(shape))


@CUSTOM("layer_norm")
def _layer_norm(im: Importer, *inputs: SDVariable, **lists: Any) -> Any:
    """It has no epsilon."""
    return run_native(
        look_up("layer_norm"), im, *inputs, op=lambda x, gain, axis: Standardize(x, axis), **lists
    )


@CUSTOM("gru")
def _gru(im: Importer, x: Any, h: Any, input_weights: Any, recurrent_weights: Any, bias: Any) -> Any:
    return im.sd.rnn.gru(x, input_weights, recurrent_weights, bias, h, time_major=True)[0]


@CUSTOM("multi_head_dot_product_attention")
def _multi_head(im: Importer, q: Any, k: Any, v: Any, *weights_and_mask: Any, i: Any) -> Any:
    """The arrays are [batch, features, time], and the weights that project them [heads, size, features]."""
    einsum, (wq, wk, wv, wo, *mask) = im.sd.linalg.einsum, weights_and_mask
    heads = [einsum("hpf,bft->bhpt", w, x) for w, x in ((wq, q), (wk, k), (wv, v))]
    attended, *scores = run_native(look_up("dot_product_attention"), im, *heads, *mask, i=i)
    return einsum("bhpt,hpo->bot", attended, wo.reshape(*wv.shape[:2], -1)), *scores
