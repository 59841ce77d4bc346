"""The cases of the op sweep: one or two ops for each family, in samediff and in PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch_ops
from op_inputs import (
    Inputs,
    images,
    integers,
    normal,
    pictures,
    positive_definite,
    recurrent,
    squares,
    uniform,
    weights,
)
from torch.nn import functional
from torch_ops import oihw

from samediff import SameDiff, SDVariable


class Case(NamedTuple):
    op: str
    inputs: Inputs
    ours: Callable[..., Any]  # from a SameDiff and a placeholder for each input to one or more variables
    theirs: Callable[..., Any]  # from a tensor for each input to one or more tensors
    large: int = 1024
    small: int = 16
    random: bool = False  # then only the shapes are compared


TRIPS = 32
CROP = 32
FRAMES = 128, 32  # the length of a frame, and the step between frames


def scan(sd: SameDiff, items: SDVariable, matrix: SDVariable) -> SDVariable:
    def step(state: SDVariable, item: SDVariable) -> tuple[SDVariable, SDVariable]:
        state = sd.math.tanh(state @ matrix + item)
        return state, state

    return sd.scan(step, sd.zeros_like(items[0]), items)[1]


def while_loop(sd: SameDiff, x: SDVariable, matrix: SDVariable, trips: SDVariable) -> SDVariable:
    return sd.while_loop(
        lambda left, x: left > 0,
        lambda left, x: (left - 1, sd.math.tanh(x @ matrix)),
        (trips, x),
        max_iterations=TRIPS,
    )[1]


def rows_and_ids(n: int) -> list[np.ndarray]:
    return [normal(n, n), integers(n, n)]


def ctc_inputs(n: int) -> list[np.ndarray]:
    return [1 + integers(31, 16, n // 4), normal(16, n, 32), np.full(16, n // 4), np.full(16, n)]


def crop_inputs(n: int) -> list[np.ndarray]:
    return [uniform(n, 64, 64, 3), uniform(n, 4)]


ON_IMAGES = {"large": 32, "small": 4}

# A family is a module of ops/catalogue, or control flow.
FAMILIES: dict[str, list[Case]] = {
    # Elementwise
    "unary": [Case("exp", squares(1), lambda sd, x: sd.math.exp(x), torch.exp, 2048)],
    "binary": [
        Case("mul, broadcast", lambda n: [normal(n, n), normal(n)], lambda sd, x, y: x * y, torch.mul, 2048),
        Case("pow", lambda n: [uniform(n, n, low=0.1), normal(n, n)], lambda sd, x, y: x**y, torch.pow),
    ],
    "trigonometry": [Case("sin", squares(1), lambda sd, x: sd.math.sin(x), torch.sin)],
    "special": [
        Case(
            "lgamma",
            lambda n: [uniform(n, n, low=0.1, high=9)],
            lambda sd, x: sd.math.lgamma(x),
            torch.lgamma,
            512,
        )
    ],
    # PyTorch has no gradient for the first argument, so that one is a constant.
    "incomplete": [
        Case(
            "igamma",
            lambda n: [uniform(n, n, low=0.1, high=9)],
            lambda sd, x: sd.math.igamma(2.5, x),
            lambda x: torch.igamma(torch.tensor(2.5), x),
            256,
        )
    ],
    "activations": [
        Case("gelu", squares(1), lambda sd, x: sd.nn.gelu(x), functional.gelu),
        Case("softmax", squares(1), lambda sd, x: sd.nn.softmax(x), lambda x: x.softmax(-1)),
    ],
    "bits": [
        Case(
            "xor",
            lambda n: list(integers(2**31, 2, n, n)),
            lambda sd, x, y: sd.bitwise.xor(x, y),
            torch.bitwise_xor,
        )
    ],
    "conditions": [
        Case(
            "count_nonzero",
            lambda n: [integers(2, n, n)],
            lambda sd, x: sd.math.count_nonzero(x, 1),
            lambda x: x.count_nonzero(1),
        )
    ],
    "merging": [
        Case(
            "merge_max",
            squares(3),
            lambda sd, *xs: sd.math.merge_max(xs),
            lambda x, y, z: x.maximum(y).maximum(z),
        )
    ],
    # Reductions
    "reductions": [
        Case("sum of columns", squares(1), lambda sd, x: x.sum(0), lambda x: x.sum(0), 2048),
        Case("max of rows", squares(1), lambda sd, x: x.max(1), lambda x: x.amax(1), 2048),
        Case("cumsum", squares(1), lambda sd, x: sd.cumsum(x, 1), lambda x: x.cumsum(1)),
    ],
    "statistics": [
        Case(
            "moments",
            squares(1),
            lambda sd, x: sd.math.moments(x, 1),
            lambda x: torch.var_mean(x, 1, correction=0)[::-1],
        )
    ],
    "distances": [
        Case(
            "euclidean_distance, all pairs",
            squares(2),
            lambda sd, x, y: sd.math.euclidean_distance(x, y, -1, all_pairs=True),
            torch.cdist,
            256,
        )
    ],
    "sorting": [
        Case("sort", squares(1), lambda sd, x: sd.sort(x), lambda x: x.sort(stable=True).values, 512)
    ],
    # Moving elements
    "creation": [
        Case(
            "range",
            squares(1),
            lambda sd, x: x + sd.range(x.shape[1], dtype="float32"),
            lambda x: x + torch.arange(x.shape[1], dtype=torch.float32),
            2048,
        )
    ],
    "shapes": [
        Case("transpose", squares(1), lambda sd, x: x.transpose(), lambda x: x.T.contiguous()),
        Case("concat", squares(2), lambda sd, *xs: sd.concat(xs, 1), lambda *xs: torch.cat(xs, 1)),
    ],
    "rearranging": [Case("roll", squares(1), lambda sd, x: sd.roll(x, 3, 1), lambda x: x.roll(3, 1), 2048)],
    "slicing": [
        Case(
            "strided_slice",
            squares(1),
            lambda sd, x: sd.strided_slice(x, (1, 0), x.shape, (1, 2)),
            lambda x: x[1:, ::2].contiguous(),
            2048,
        )
    ],
    "indexing": [
        Case(
            "gather",
            rows_and_ids,
            lambda sd, x, ids: sd.gather(x, ids),
            lambda x, ids: x.index_select(0, ids),
            2048,
        ),
        Case(
            "take_along_axis",
            lambda n: [normal(n, n), integers(n, n, n)],
            lambda sd, x, ids: sd.take_along_axis(x, ids),
            lambda x, ids: x.gather(1, ids),
        ),
    ],
    "scatter": [
        Case(
            "scatter_add",
            lambda n: [*rows_and_ids(n), normal(n, n)],
            lambda sd, *xs: sd.scatter_add(*xs),
            lambda x, ids, updates: x.index_add(0, ids, updates),
        )
    ],
    "segments": [
        Case(
            "unsorted_segment_sum",
            rows_and_ids,
            lambda sd, x, ids: sd.unsorted_segment_sum(x, ids, x.shape[0]),
            lambda x, ids: torch.zeros_like(x).index_add_(0, ids, x),
            2048,
        )
    ],
    "selection": [
        Case(
            "boolean_mask",
            lambda n: [normal(n, n), normal(n, n) > 0],
            lambda sd, x, mask: sd.boolean_mask(x, mask),
            lambda x, mask: x[mask],
        )
    ],
    "positions": [
        Case("argwhere", lambda n: [normal(n, n) > 0], lambda sd, x: sd.argwhere(x), torch.argwhere)
    ],
    # Layers
    "normalization": [
        Case(
            "layer_norm",
            lambda n: [normal(n, n), *normal(2, n)],
            lambda sd, *xs: sd.nn.layer_norm(*xs),
            lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
        ),
        Case(
            "group_norm",
            lambda n: [*images(n), *normal(2, n)],
            lambda sd, *xs: sd.nn.group_norm(*xs, groups=2),
            lambda x, gain, bias: functional.group_norm(x, 2, gain, bias),
            **ON_IMAGES,
        ),
    ],
    "dropout": [
        Case(
            "dropout",
            squares(1),
            lambda sd, x: sd.nn.dropout(x, rate=0.1),
            lambda x: functional.dropout(x, 0.1),
            random=True,
        )
    ],
    "projections": [
        Case(
            "relu_layer",
            lambda n: [normal(n, n), weights(n, n), normal(n)],
            lambda sd, *xs: sd.nn.relu_layer(*xs),
            lambda x, w, bias: torch.addmm(bias, x, w).relu(),
            512,
        )
    ],
    "attention": [
        Case(
            "dot_product_attention, causal",
            lambda n: list(normal(3, 4, n, 4, 32)),
            lambda sd, *qkv: sd.nn.dot_product_attention(*qkv, causal=True),
            torch_ops.attention,
            256,
        )
    ],
    "lstm": [
        Case(
            "lstm_layer",
            recurrent(gates=4, biases=1),
            lambda sd, *xs: sd.rnn.lstm_layer(*xs)[0],
            torch_ops.lstm,
            128,
        )
    ],
    "gated_units": [
        Case(
            "gru",
            recurrent(gates=3, biases=2),
            lambda sd, *xs: sd.rnn.gru(*xs[:-1], recurrent_bias=xs[-1])[0],
            torch_ops.gru,
            128,
        )
    ],
    # Images
    "convolution": [
        Case(
            "conv2d",
            lambda n: [*images(n), normal(3, 3, n, n)],
            lambda sd, x, w: sd.cnn.conv2d(x, w, padding="same"),
            lambda x, w: functional.conv2d(x, oihw(w), padding=1),
            **ON_IMAGES,
        ),
        Case(
            "depthwise_conv2d",
            lambda n: [*images(n), normal(3, 3, n, 1)],
            lambda sd, x, w: sd.cnn.depthwise_conv2d(x, w, padding="same"),
            lambda x, w: functional.conv2d(x, w.permute(2, 3, 0, 1), padding=1, groups=x.shape[1]),
            **ON_IMAGES,
        ),
    ],
    "deconvolution": [
        Case(
            "deconv2d",
            lambda n: [*images(n), normal(4, 4, n, n)],
            lambda sd, x, w: sd.cnn.deconv2d(x, w, stride=2),
            lambda x, w: functional.conv_transpose2d(x, oihw(w), stride=2),
            24,
            4,
        )
    ],
    "pooling": [
        Case(
            "max_pooling2d, overlapping",
            images,
            lambda sd, x: sd.cnn.max_pooling2d(x, 3, 2),
            lambda x: functional.max_pool2d(x, 3, 2),
            **ON_IMAGES,
        ),
        Case(
            "avg_pooling2d",
            images,
            lambda sd, x: sd.cnn.avg_pooling2d(x, 2),
            lambda x: functional.avg_pool2d(x, 2),
            **ON_IMAGES,
        ),
    ],
    "patches": [
        Case(
            "im2col",
            images,
            lambda sd, x: sd.cnn.im2col(x, 3),
            lambda x: functional.unfold(x, 3).view(*x.shape[:2], 3, 3, x.shape[2] - 2, -1),
            24,
            4,
        )
    ],
    "blocks": [
        Case(
            "upsampling2d",
            images,
            lambda sd, x: sd.cnn.upsampling2d(x),
            lambda x: functional.interpolate(x, scale_factor=2),
            **ON_IMAGES,
        )
    ],
    "resizing": [
        Case(
            "resize_bilinear",
            pictures,
            lambda sd, x: sd.image.resize_bilinear(x, x.shape[1] * 3 // 2),
            torch_ops.resize,
            256,
        )
    ],
    "cropping": [
        Case(
            "crop_and_resize",
            crop_inputs,
            lambda sd, x, boxes: sd.image.crop_and_resize(x, boxes, np.arange(x.shape[0]), (CROP, CROP)),
            lambda x, boxes: torch_ops.crop_and_resize(x, boxes, CROP),
            256,
            1,
        )
    ],
    "colors": [Case("rgb_to_hsv", pictures, lambda sd, x: sd.image.rgb_to_hsv(x), torch_ops.rgb_to_hsv, 256)],
    # Losses
    "cross_entropies": [
        Case(
            "sparse_softmax_cross_entropy",
            rows_and_ids,
            lambda sd, x, ids: sd.loss.sparse_softmax_cross_entropy(ids, x),
            functional.cross_entropy,
        )
    ],
    "prediction_losses": [
        Case("huber_loss", squares(2), lambda sd, x, y: sd.loss.huber_loss(x, y), functional.huber_loss)
    ],
    "ctc": [Case("ctc_loss", ctc_inputs, lambda sd, *xs: sd.loss.ctc_loss(*xs), torch_ops.ctc_loss, 128)],
    # Random draws
    "distributions": [
        Case(
            "normal",
            squares(1),
            lambda sd, mean: sd.random.normal(mean.shape, mean),
            lambda mean: mean + torch.randn_like(mean),
            random=True,
        )
    ],
    "discrete": [
        Case(
            "categorical",
            squares(1),
            lambda sd, x: sd.random.categorical(x),
            lambda x: x.softmax(-1).multinomial(1)[:, 0],
            512,
            random=True,
        )
    ],
    # Linear algebra and signals
    "linalg": [
        Case("matmul", squares(2), lambda sd, x, y: x @ y, torch.matmul, 640),
        Case(
            "einsum",
            lambda n: list(normal(2, 8, n, 4, 64)),
            lambda sd, *xs: sd.linalg.einsum("bqhd,bkhd->bhqk", *xs),
            lambda *xs: torch.einsum("bqhd,bkhd->bhqk", *xs),
            256,
        ),
    ],
    "solvers": [
        Case(
            "solve",
            lambda n: [*positive_definite(n), normal(n, 16)],
            lambda sd, *xs: sd.linalg.solve(*xs),
            torch.linalg.solve,
            512,
        )
    ],
    "factorizations": [
        Case("cholesky", positive_definite, lambda sd, x: sd.linalg.cholesky(x), torch.linalg.cholesky, 512),
        Case("qr", lambda n: [normal(2 * n, n)], lambda sd, x: sd.linalg.qr(x), torch_ops.qr, 192),
    ],
    "spectra": [
        Case(
            "svd", positive_definite, lambda sd, x: sd.linalg.svd(x, full_matrices=False), torch_ops.svd, 128
        ),
        Case("eigh", positive_definite, lambda sd, x: sd.linalg.eigh(x), torch_ops.eigh, 192),
    ],
    "determinants": [Case("det", positive_definite, lambda sd, x: sd.linalg.det(x), torch.linalg.det, 512)],
    "fourier": [
        Case(
            "rfft",
            squares(1),
            lambda sd, x: sd.signal.rfft(x),
            lambda x: torch.view_as_real(torch.fft.rfft(x)),
        )
    ],
    "frames": [
        Case(
            "stft",
            lambda n: [normal(4, 64 * n)],
            lambda sd, x: sd.signal.stft(x, *FRAMES),
            lambda x: torch_ops.stft(x, *FRAMES),
            small=4,
        )
    ],
    "control_flow": [
        Case("scan", lambda n: [normal(TRIPS, n, n), weights(n, n)], scan, torch_ops.scan, 128),
        Case(
            "while_loop",
            lambda n: [normal(n, n), weights(n, n), np.array(TRIPS)],
            while_loop,
            torch_ops.while_loop,
            128,
        ),
        Case(
            "if_cond",
            squares(2),
            lambda sd, x, y: sd.if_cond(x[0, 0] > 0, lambda: x * y, lambda: x - y),
            lambda x, y: x * y if x[0, 0] > 0 else x - y,
        ),
    ],
}
