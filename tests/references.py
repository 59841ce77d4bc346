"""Plain NumPy versions of the larger ops, written for clarity and without JAX."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special


def each_axis(value, rank=2):
    return tuple(value) if isinstance(value, tuple) else (value,) * rank


def extents(kernel, dilation, rank):
    return [(k - 1) * d + 1 for k, d in zip(each_axis(kernel, rank), each_axis(dilation, rank), strict=True)]


def pads(padding, sizes, stride, extent):
    """(before, after) for each spatial axis."""
    if padding == "same":
        by_axis = zip(sizes, stride, extent, strict=True)
        totals = [max((-(-n // s) - 1) * s + e - n, 0) for n, s, e in by_axis]
        return [(total // 2, total - total // 2) for total in totals]
    if padding == "causal":
        return [(extent[0] - 1, 0)]
    return [each_axis(side) for side in each_axis(0 if padding == "valid" else padding, len(sizes))]


def windows(x, kernel, stride, padding, dilation, fill):
    """Channels-first images as [batch, channel, place of the window..., place in the window...]."""
    rank = x.ndim - 2
    stride, extent = each_axis(stride, rank), extents(kernel, dilation, rank)
    padded = np.pad(x, [(0, 0), (0, 0), *pads(padding, x.shape[2:], stride, extent)], constant_values=fill)
    view = sliding_window_view(padded, extent, tuple(range(2, x.ndim)))
    return view[:, :, *(slice(None, None, step) for step in stride + each_axis(dilation, rank))]


def either_format(function):
    def wrapped(x, *args, data_format="NC", **options):
        if data_format.startswith("NC"):
            return function(x, *args, **options)
        return np.moveaxis(function(np.moveaxis(x, -1, 1), *args, **options), 1, -1)

    return wrapped


def with_bias(out, bias):
    return out if bias is None else out + bias.reshape(-1, *[1] * (out.ndim - 2))


@either_format
def conv(x, weights, bias=None, stride=1, padding="valid", dilation=1, groups=1):
    view = windows(x, weights.shape[:-2], stride, padding, dilation, 0)
    parts = zip(np.split(view, groups, 1), np.split(weights, groups, -1), strict=True)
    taps = "ijk"[: x.ndim - 2]
    return with_bias(np.concatenate([np.einsum(f"nc...{taps},{taps}co->no...", *p) for p in parts], 1), bias)


@either_format
def depthwise_conv2d(x, weights, bias=None, stride=1, padding="valid", dilation=1):
    out = np.einsum(
        "nchwij,ijcm->ncmhw", windows(x, weights.shape[:2], stride, padding, dilation, 0), weights
    )
    return with_bias(out.reshape(len(x), -1, *out.shape[3:]), bias)


@either_format
def separable_conv2d(x, depth_weights, point_weights, bias=None, **options):
    return conv(depthwise_conv2d(x, depth_weights, **options), point_weights, bias)


@either_format
def max_pooling(x, kernel, stride=None, padding="valid", dilation=1):
    return windows(x, kernel, stride or kernel, padding, dilation, -np.inf).max(tuple(range(2 - x.ndim, 0)))


@either_format
def avg_pooling(x, kernel, stride=None, padding="valid", dilation=1, count_padding=False):
    view = windows(x, kernel, stride or kernel, padding, dilation, 0 if count_padding else np.nan)
    return np.nanmean(view, tuple(range(2 - x.ndim, 0)))


conv2d, max_pooling2d, avg_pooling2d = conv, max_pooling, avg_pooling


def layer_norm(x, gain, bias=0, axis=-1, epsilon=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon) * gain + bias


def batch_norm(x, mean, variance, gain=1, bias=0, axis=1, epsilon=1e-5):
    return np.moveaxis(
        (np.moveaxis(x, axis, -1) - mean) / np.sqrt(variance + epsilon) * gain + bias, -1, axis
    )


def attention(q, k, v, mask=True, causal=False, scale=None):
    scores = np.einsum("bqhf,bkhf->bhqk", q, k) * (scale or q.shape[-1] ** -0.5)
    weights = np.exp(scores) * mask * (np.tri(*scores.shape[2:]) if causal else 1)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return np.einsum("bhqk,bkhf->bqhf", weights, v)


def loss(terms):
    """A weighted, reduced loss from the function that gives its terms."""

    def reduced(labels, predictions, weights=1.0, reduction="mean", **options):
        values = terms(labels, predictions, **options)
        weights = np.broadcast_to(np.transpose(weights), values.T.shape).T
        divisor = {"mean": np.count_nonzero(weights), "mean_by_weight": weights.sum(), "sum": 1}
        return weights * values if reduction == "none" else (weights * values).sum() / divisor[reduction]

    return reduced


def softmax_cross_entropy(labels, logits, label_smoothing=0):
    labels = labels * (1 - label_smoothing) + label_smoothing / logits.shape[-1]
    return -(labels * special.log_softmax(logits, -1)).sum(-1)


def sparse_softmax_cross_entropy(labels, logits, **options):
    return softmax_cross_entropy(np.eye(logits.shape[-1])[labels], logits, **options)


def log_loss(labels, predictions, epsilon=0):
    return -labels * np.log(predictions + epsilon) - (1 - labels) * np.log(1 - predictions + epsilon)


def sigmoid_cross_entropy(labels, logits, label_smoothing=0):
    return log_loss(labels * (1 - label_smoothing) + label_smoothing / 2, special.expit(logits))


def slope(function, x, direction, step=1e-6):
    """The derivative of a scalar function at `x` along `direction`, by central differences."""
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)
