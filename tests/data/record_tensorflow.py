"""Writes tensorflow.zip: frozen functions, with TensorFlow's outputs and gradients. It needs TensorFlow.

They cover the ops and attributes that tf-graphs.zip lacks, on fed inputs whose first size is unknown. The
gradients are those of the sum of the sines of all float outputs.
"""

import io
import zipfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

raw, layers, v1 = tf.raw_ops, keras.layers, tf.compat.v1
rng = np.random.default_rng(0)
keras.utils.set_random_seed(0)
CASES = {}


def normal(*shape):
    return rng.normal(size=shape).astype("float32")


def ints(low, high, *shape, dtype="int32"):
    return rng.integers(low, high, shape).astype(dtype)


def case(*inputs, unknown=1, gradients=True, lowered=False):
    """`unknown` counts the first axes of each input whose sizes are left open."""

    def add(function):
        CASES[function.__name__ + "_lowered" * lowered] = function, inputs, unknown, gradients, lowered
        return function

    return add


@case(normal(3, 4), normal(3, 4).round())
def elementwise(x, y):
    m, p = tf.math, tf.sigmoid(x)
    return (
        *(
            m.divide_no_nan(x, y),
            m.multiply_no_nan(x, y),
            m.xdivy(tf.stop_gradient(y), x),
            m.xlogy(y, p),
            m.xlog1py(y, p),
        ),
        *(m.erf(x), m.erfc(x), m.erfinv(p), y // 0.1, m.rint(x), raw.Inv(x=p), tf.nn.leaky_relu(x)),
        *(tf.nn.gelu(x), tf.nn.silu(x), tf.where(x > y, x, 2.0), raw.Select(condition=x[:, 0] > 0, x=x, y=y)),
        *(raw.ApproximateEqual(x=x, y=y, tolerance=0.5), tf.clip_by_value(x, -0.5, 0.5), m.log_sigmoid(x)),
    )


@case(ints(-99, 99, 3, 4), ints(1, 9, 3, 4) * np.int32([1, -1, 1, -1]))
def integers(x, y):
    small, image = tf.cast(x * 2, tf.int8), x[None, None]
    return (
        *(raw.Div(x=x, y=y), raw.TruncateDiv(x=x, y=y), x // y, x % y, raw.Mod(x=x, y=y), y ** abs(y)),
        *(small, tf.cast(x, tf.uint8), tf.cast(small, tf.uint32), tf.cast(x, tf.bool), small * small),
        *(tf.reduce_sum(small, 1), tf.reduce_mean(x, 0), tf.reduce_prod(x, 1), tf.cumsum(x, 1, reverse=True)),
        *(tf.nn.relu(x), tf.nn.relu6(x), tf.sign(x), tf.round(x), tf.square(x), tf.add_n([x, y])),
        *(raw.PopulationCount(x=x), tf.matmul(x, y, transpose_b=True), tf.nn.bias_add(x, y[0])),
        *(tf.nn.conv2d(x[None, ..., None], tf.ones((2, 2, 1, 1), "int32"), 1, "SAME"), tf.linalg.trace(x)),
        *(tf.math.squared_difference(x, y), tf.einsum("ij,ij->i", x, y), tf.norm(x / y), tf.math.cumprod(y)),
        tf.tensor_scatter_nd_add(x, [[0]], y[:1]),
        *(tf.tensor_scatter_nd_max(x, [[0, 1], [0, 1], [2, 3]], y[0, :3]), tf.math.bincount(abs(y))),
        raw.DenseBincount(input=abs(y), size=6, weights=x),
        raw.DenseBincount(input=abs(y), size=6, weights=x[:0, 0], binary_output=True),
        *(
            tf.clip_by_value(x, -9, 9),
            tf.linalg.diag(x),
            tf.math.top_k(x, 2)[0],
            tf.nn.depth_to_space(image, 2),
        ),
        *(
            tf.nn.max_pool2d(image, 2, 1, "SAME"),
            -abs(small),
            tf.math.reduce_euclidean_norm(x, 1),
            small // 3,
        ),
        tf.image.extract_patches(image, [1, 1, 2, 1], [1, 1, 1, 1], [1, 1, 1, 1], "VALID"),
        tf.linalg.cross(x[:, :3], y[:, :3]),
        raw.Equal(x=x, y=[1, 2], incompatible_shape_error=False),
    )


@case(normal(2, 3, 4), unknown=2)
def shapes(x):
    batch, time = tf.shape(x)[0], tf.shape(x)[1]
    return (
        *(tf.reshape(x, [batch, time, 2, -1]), tf.reshape(x, [-1, 4]), tf.tile(x, [2, batch, 1])),
        *(x + tf.ones([batch, 1, 4]), tf.range(time, 0, -1), tf.transpose(x), tf.size(x), tf.eye(batch)),
        *(tf.tensordot(x, tf.ones([4, 2]), 1), tf.broadcast_to(x[:1], tf.shape(x)), tf.repeat(x, 2, 1)),
        *(*tf.split(x, [1, -1], 2), *tf.split(x, [time - 1, 1], 1), *tf.unstack(x, axis=2)[1:3]),
        *(tf.roll(x, [1, time - 1], [0, 1]), tf.ensure_shape(x, [2, None, 4]), tf.linspace(0.0, 1.0, time)),
        *(
            tf.pad(x, [[0, batch], [1, 0], [0, 2]], constant_values=3),
            tf.reverse(x, [-1]),
            tf.range(0, 0.3, 0.1),
        ),
        tf.pad(x, [[0, batch // 2 % 2], [0, 0], [0, 0]]),
        tf.pad(x, [[0, 0], [1, 2], [0, 1]], "REFLECT"),
        tf.broadcast_dynamic_shape(tf.shape(x), [5, 1, 1, 1]),
    )


@case(normal(3, 5, 4), np.int32(1), ints(0, 4, 3, 2))
def indexing(x, i, ids):
    return (
        *(x[:, -1], x[..., i], x[i, None, ::-2, i + 1], x[i:, :-1], x[:, : tf.shape(x)[0]], x[None, ..., 1:]),
        *(tf.slice(x, [i, 0, 1], [1, -1, 2]), tf.slice(x, [0, i, 0], [-1, -1, tf.shape(x)[0]])),
        *(
            tf.gather(x, ids, axis=-1),
            tf.gather(x, ids, batch_dims=1),
            tf.gather(x, ids, axis=2, batch_dims=1),
        ),
        *(tf.gather_nd(x, ids, batch_dims=1), tf.boolean_mask(x, x[:, :, 0] > 0), tf.where(ids > 1)),
        *(tf.one_hot(ids - 1, 2), tf.one_hot(ids, 4, 5, -1, axis=1), tf.sequence_mask(ids[:, 0])),
        tf.scatter_nd(ids[:, :1], x, [4, 5, 4]),
        tf.tensor_scatter_nd_update(x, [[0, 1], [2, 2]], x[0, :2] * 2),
        tf.dynamic_stitch([[2], [0, 1]], [x[:1], x[1:]]),
    )


@case(normal(5, 3), np.int32([2, -1, 0, 2, 0]))
def segments(x, ids):
    m, rising = tf.math, [0, 0, 2, 2, 3]
    return (
        *(m.unsorted_segment_sum(x, ids, 4), m.unsorted_segment_mean(x, ids, 3), m.segment_max(x, rising)),
        *(tf.maximum(m.unsorted_segment_max(x, ids, 4), -9), m.unsorted_segment_min(ids, ids, 4)),
        *(
            m.segment_mean(x, rising),
            tf.sparse.segment_sqrt_n(x, [4, 1, 1], [0, 0, 2]),
            *tf.unique_with_counts(ids),
        ),
        *(*m.top_k(x, 2), tf.sort(x, 0), tf.argsort(x), m.in_top_k(ids, x, 2), tf.argmax(x, 1, tf.int32)),
        *(tf.reduce_logsumexp(x, 1), m.reduce_euclidean_norm(x, 0), m.reduce_std(x), tf.reduce_sum(x, [])),
        raw.Bincount(arr=abs(ids), size=2, weights=tf.stop_gradient(x[:, 0])) > 0,
        raw.Bucketize(input=x, boundaries=[-0.5, 0, 1]),
        tf.searchsorted(tf.sort(x), x, side="right"),
        tf.histogram_fixed_width(x, [-1.0, 1.0], 4),
    )


@case(normal(2, 3, 3), normal(2, 3, 2))
def matrices(a, b):
    la, square = tf.linalg, tf.matmul(a, a, transpose_b=True) + tf.eye(3)
    return (
        *(tf.einsum("bij,bjk->bki", a, b), tf.matmul(a, b[0], adjoint_a=True), la.band_part(a, 1, -1)),
        *(
            la.diag(b[:, 0], k=-1, padding_value=2),
            la.diag(b[:, 0], num_rows=4, num_cols=2),
            la.diag_part(b, k=-1),
        ),
        *(la.set_diag(a, b[:, 0], k=1), la.cholesky(square), la.inv(square + a / 9, adjoint=True), la.det(a)),
        *(la.solve(square, b), la.triangular_solve(square, b, lower=False), la.eigvalsh(square)),
        *(abs(la.qr(a)[1]), la.svd(b, compute_uv=False), la.lstsq(b, a, 0.5)),
    )


@case(normal(2, 7, 6, 4), normal(3, 2, 4, 2), unknown=1)
def convolutions(x, w):
    w, nn, edges = tf.ensure_shape(w, (3, 2, 4, 2)), tf.nn, [[0, 0], [2, 1], [0, 1], [0, 0]]
    y, batch = nn.conv2d(x, w, 2, "SAME"), tf.shape(x)[0]
    return (
        *(y, nn.conv2d(x, w, (1, 2), edges), nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME")),
        *(nn.atrous_conv2d(x, w, 2, "SAME"), nn.conv2d_transpose(y, w, tf.shape(x), 2, "SAME")),
        nn.conv2d_transpose(y, w, [batch, 10, 7, 4], 2, "VALID"),
        nn.conv2d_transpose(y, w, [batch, 7, 6, 4], 2, edges),
        nn.conv2d_transpose(y, w[:1, :1], [batch, 11, 9, 4], 3, "SAME"),
        *(nn.max_pool2d(x, 3, 2, "SAME"), nn.max_pool2d(x, 3, 1, edges), nn.avg_pool2d(x, 3, 2, "SAME")),
        raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 2, 1, 1], padding="VALID"),
        *nn.max_pool_with_argmax(x, 2, 2, "SAME"),
        nn.local_response_normalization(x, 1, 2.0, 0.5, 0.75),
    )


@case(normal(2, 7, 6, 4), unknown=3, gradients=False)
def windows_of_any_size(x):
    w = tf.constant(normal(3, 2, 2, 4))
    y = tf.nn.conv2d(x, w, 2, "SAME")
    return (
        *(y, tf.nn.conv2d(x, w, 1, "VALID", dilations=2), tf.nn.atrous_conv2d(x[..., :2], w, 2, "SAME")),
        tf.nn.conv2d_transpose(y, w, tf.shape(x[..., :2]), 2, "SAME"),
        tf.batch_to_space(tf.space_to_batch(x, [3], [[1, 1]]), [3], [[2, 0]]),
        tf.image.extract_patches(x, [1, 2, 2, 1], [1, 1, 2, 1], [1, 2, 1, 1], "SAME"),
        tf.nn.dilation2d(x, w[:, :, 0], [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
        tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"),
    )


@case(normal(3, 2, 2, 4), ints(0, 4, 3))
def norms_and_losses(x, labels):
    given = dict(zip(("scale", "offset", "mean", "variance"), abs(normal(4, 4)), strict=True))
    logits = x[:, 0, 0]
    training = raw.FusedBatchNormV3(x=x, **given, exponential_avg_factor=0.25)
    return (
        raw.FusedBatchNormV3(x=x, **given, is_training=False, epsilon=0.01)[0],
        *(training[0], tf.stop_gradient(training[1]), tf.stop_gradient(training[2])),
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
        tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(labels, 4), logits),
        *(tf.nn.softmax(x, 1), tf.nn.l2_normalize(x, -1), tf.debugging.check_numerics(x, "x")),
        tf.quantization.fake_quant_with_min_max_vars(x, -abs(x[0, 0, 0, 0]), abs(x[1, 0, 0, 0]), 3),
        tf.quantization.fake_quant_with_min_max_args(x, -1.1, 0.9, 4, True),
    )


@case(abs(normal(2, 6, 5, 2)), gradients=False)
def resizing(x):
    grids = {}, {"align_corners": True}, {"half_pixel_centers": True}
    ops = raw.ResizeBilinear, raw.ResizeBicubic, raw.ResizeNearestNeighbor
    return (
        *(op(images=x, size=size, **grid) for op in ops for grid in grids for size in ([4, 9], [11, 1])),
        *(raw.ResizeArea(images=x, size=size, **grid) for grid in grids[:2] for size in ([4, 9], [11, 1])),
        raw.ResizeBilinear(images=tf.cast(x * 50, tf.uint8), size=[3, 3]),
        tf.image.crop_and_resize(x, [[0.1, 0.2, 1.3, 0.9]], [1], [3, 2], extrapolation_value=5),
    )


@case(normal(9, 4), normal(9), np.int32(3), gradients=False)
def boxes(corners, scores, limit):
    return (
        tf.image.non_max_suppression(corners, scores, limit, 0.1),
        *raw.NonMaxSuppressionV4(
            boxes=corners,
            scores=scores,
            max_output_size=8,
            iou_threshold=0.2,
            score_threshold=scores[1],
            pad_to_max_output_size=True,
        ),
    )


@case(normal(4, 2, 3), gradients=False)
def fused_recurrence(x):
    state, peepholes = tf.ones((2, 2)), dict(zip(("wci", "wcf", "wco"), normal(3, 2), strict=True))
    given = {"x": x, "cs_prev": state, "h_prev": -state, "w": normal(5, 8), "b": normal(8), **peepholes}
    length = tf.constant(3, tf.int64)
    return (
        *(each[:3] for each in raw.BlockLSTM(seq_len_max=length, cell_clip=0.7, use_peephole=True, **given)),
        raw.BlockLSTMV2(seq_len_max=length, **given).h,
    )


# Functions and control flow


@tf.function
def two_results(x, y):
    values, indices = tf.math.top_k(x * y, 2)
    return tf.split(values, 2, 1)[1], indices


@case(normal(3, 4))
def calls(x):
    return *two_results(x, x), *two_results(x, 2 * tf.ones_like(x))


@case(normal(3, 4), np.int32(1))
@case(normal(3, 4), np.int32(7), lowered=True)
def branches(x, i):
    tf.debugging.assert_greater(i, 0, "i must be positive")
    total = tf.reduce_sum(x)
    inner = tf.cond(total > 0, lambda: tf.cond(i > 3, lambda: x + 1, lambda: x * x), lambda: x * 3)
    return inner, tf.cond(total < 0, lambda: 1.0, lambda: 2.0), tf.cond(i > 3, lambda: tf.exp(x), lambda: x)


@case(normal(3, 4), np.int32(1))
def cases(x, i):
    return [
        tf.switch_case(index, [lambda: x + 1, lambda: x * x, lambda: -x]) for index in (i - 1, i, i + 5, -i)
    ]


@case(normal(4, 3))
@case(normal(4, 3), lowered=True)
def counted_loops(x):
    w = tf.constant(normal(3, 3))

    def body(i, h):
        return i + 1, tf.tanh(h @ w + x[i])

    return (
        tf.while_loop(lambda i, h: i < tf.shape(x)[0], body, (0, x))[1],
        tf.scan(lambda total, row: total * 0.5 + row, x, reverse=True),
        tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * 2, lambda: -row), x),
        tf.while_loop(lambda v: tf.norm(v) < 30, lambda v: (v * 2,), (x,), maximum_iterations=9)[0],
    )


@case(abs(normal(3)) + 1, gradients=False)
def open_loops(x):
    def outer(i, v):
        return i + 1, tf.while_loop(lambda u: u[0] > 2, lambda u: (u / 2,), (v * 5,))[0]

    return tf.while_loop(lambda i, v: tf.cast(i, tf.float32) < x[1] * 2, outer, (0, x))


@case(normal(3, 2))
def lists(x):
    fixed = tf.TensorArray(tf.float32, 3, element_shape=(2,)).write(0, x[1]).write(2, x[0])
    growing = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for i in tf.range(tf.shape(x)[0]):
        growing = growing.write(i, x[i] * 2)
    rows = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)
    return fixed.stack(), growing.stack(), growing.size(), rows.gather([2, 0]), rows.read(1), rows.concat()


# Keras models


def model_case(name, build, example, **options):
    inputs = keras.Input(
        (None,) * (options.get("unknown", 1) - 1) + example.shape[options.get("unknown", 1) :],
        dtype=example.dtype,
    )
    model = keras.Model(inputs, build(inputs))
    for weight in model.weights:  # or biases and statistics would be all 0 or 1
        weight.assign(weight + 0.1 * abs(normal(*weight.shape)))

    def function(x):
        return model(x, training=False)

    function.__name__ = name
    case(example, **options)(function)


def convolutional(x):
    x = layers.ReLU(6.0)(
        layers.BatchNormalization()(layers.Conv2D(4, 3, 2, use_bias=False)(layers.ZeroPadding2D()(x)))
    )
    y = layers.BatchNormalization(scale=False)(
        layers.DepthwiseConv2D(3, padding="same", activation="hard_silu")(x)
    )
    x = layers.UpSampling2D()(layers.MaxPooling2D()(x + layers.Conv2D(4, 1)(y)))
    x = layers.Conv2DTranspose(2, 3, 2, "same")(x)
    return layers.Dense(3, "softmax")(layers.Dropout(0.5)(layers.Flatten()(x)))


def transformer(ids):
    x = layers.Embedding(9, 8, mask_zero=True)(ids)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return layers.GlobalAveragePooling1D()(layers.Dense(8, "gelu")(x))


def recurrent(x):
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x)
    return layers.Dense(2)(layers.GRU(4)(x))


def masked(ids):
    return layers.LSTM(3, return_sequences=True)(layers.Embedding(9, 4, mask_zero=True)(ids))


IDS = np.int32([[3, 1, 8, 0, 0], [2, 2, 5, 7, 4]])
model_case("convolutional", convolutional, normal(2, 8, 8, 3))
model_case("transformer", transformer, IDS, unknown=2)
model_case("recurrent", recurrent, normal(2, 5, 3), unknown=2)
model_case("recurrent", recurrent, normal(2, 5, 3), lowered=True)
model_case("masked", masked, IDS, unknown=2, lowered=True)


# Signals, filters and rare ops


@case(normal(2, 40), unknown=0)
def spectrograms(x):
    frames = tf.signal.stft(x, 12, 6, window_fn=None)
    return tf.abs(frames), tf.signal.irfft(frames)


@case(normal(2, 4, 6), gradients=False)  # TensorFlow has none for transforms that cut or pad
def transforms(x):
    s, z = tf.signal, tf.complex(x, x[0] * x[1])
    results = s.fft(z), s.ifft2d(z), s.fft3d(z), s.rfft2d(x, [3, 8]), tf.math.conj(s.rfft(x, [5]))
    parts = [part(each) for each in results for part in (tf.math.real, tf.math.imag)]
    return *parts, tf.math.angle(z), s.irfft(s.rfft(x), [5]), s.irfft2d(s.rfft2d(x), [3, 6])


@case(normal(2, 9, 6, 2), unknown=3)
def filters(x):
    methods = "bilinear", "bicubic", "gaussian", "lanczos3", "lanczos5", "mitchellcubic"
    return [
        *(tf.image.resize(x, (4, 7), m, antialias=True) for m in methods),
        tf.image.resize(x, (4, 7), "lanczos3"),
    ]


@case(normal(4, 3))
def rare_ops(x):
    tf.print("x is", x)
    tf.print("no numbers")
    sparse = tf.SparseTensor([[0, 1], [0, 3], [2, 0]], x[0], [3, 4])
    items = raw.EmptyTensorList(element_shape=[3], max_num_elements=-1, element_dtype=tf.float32)
    for row in (x[0], x[-1] * 2):
        items = raw.TensorListPushBack(input_handle=items, tensor=row)
    return (
        tf.sparse.sparse_dense_matmul(sparse, x),
        tf.sparse.sparse_dense_matmul(sparse, x, adjoint_a=True, adjoint_b=True),
        raw.TensorListStack(input_handle=items, element_shape=[3], element_dtype=tf.float32),
        v1.Print(x, [x[0]], "a row: "),
    )


def record(function, inputs, unknown, gradients, lowered):
    shapes = [[None if axis < unknown else size for axis, size in enumerate(x.shape)] for x in inputs]
    specs = [
        tf.TensorSpec(shape, x.dtype, f"x{n}")
        for n, (shape, x) in enumerate(zip(shapes, inputs, strict=True))
    ]
    concrete = tf.function(function).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=lowered)
    # Freezing inlines calls, so a graph without weights is kept as it is.
    graph = (frozen if concrete.variables or lowered else concrete).graph
    # Both are read now, because differentiating adds outputs to the graph.
    model, names = graph.as_graph_def(), [tensor.op.name for tensor in graph.outputs]
    tensors = [tf.constant(x) for x in inputs]
    with tf.GradientTape() as tape:
        tape.watch([x for x in tensors if x.dtype.is_floating and gradients])
        outputs = tf.nest.flatten(concrete(*tensors))
        loss = sum((tf.reduce_sum(tf.sin(y)) for y in outputs if y.dtype == tf.float32), tf.constant(0.0))
    arrays = {f"in/x{n}": x for n, x in enumerate(inputs)}
    arrays |= {f"out/{name}": y for name, y in zip(names, outputs, strict=True)}
    for n, slope in enumerate(tape.gradient(loss, tensors) if gradients else ()):
        arrays |= {} if slope is None else {f"grad/x{n}": tf.convert_to_tensor(slope)}
    np.savez(stored := io.BytesIO(), **arrays)
    return model.SerializeToString(), stored.getvalue()


if __name__ == "__main__":
    with zipfile.ZipFile(Path(__file__).with_name("tensorflow.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, settings in CASES.items():
            for file, content in zip(("model.pb", "io.npz"), record(*settings), strict=True):
                archive.writestr(f"{name}/{file}", content)
