"""Plain NumPy versions of the larger ops, written for clarity and without JAX."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special


def _pair(value):
    return tuple(value) if isinstance(value, tuple) else (value, value)


def windows(x, kernel, stride, padding, dilation, fill):
    """NCHW images as [batch, channel, row, column, window row, window column]."""
    stride, dilation = _pair(stride), _pair(dilation)
    extent = [(k - 1) * d + 1 for k, d in zip(_pair(kernel), dilation, strict=True)]
    if padding == "same":
        sizes = zip(x.shape[2:], stride, extent, strict=True)
        totals = [max((-(-n // s) - 1) * s + e - n, 0) for n, s, e in sizes]
        pads = [(total // 2, total - total // 2) for total in totals]
    else:
        pads = [_pair(side) for side in _pair(0 if padding == "valid" else padding)]
    view = sliding_window_view(np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill), extent, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def either_format(function):
    def wrapped(x, *args, data_format="NCHW", **options):
        if data_format == "NCHW":
            return function(x, *args, **options)
        return function(x.transpose(0, 3, 1, 2), *args, **options).transpose(0, 2, 3, 1)

    return wrapped


@either_format
def conv2d(x, weights, bias=None, stride=1, padding="valid", dilation=1, groups=1):
    view = windows(x, weights.shape[:2], stride, padding, dilation, 0)
    parts = zip(np.split(view, groups, 1), np.split(weights, groups, 3), strict=True)
    out = np.concatenate([np.einsum("nchwij,ijco->nohw", v, w) for v, w in parts], 1)
    return out if bias is None else out + bias[:, None, None]


@either_format
def depthwise_conv2d(x, weights, bias=None, stride=1, padding="valid", dilation=1):
    out = np.einsum(
        "nchwij,ijcm->ncmhw", windows(x, weights.shape[:2], stride, padding, dilation, 0), weights
    )
    out = out.reshape(len(x), -1, *out.shape[3:])
    return out if bias is None else out + bias[:, None, None]


@either_format
def max_pooling2d(x, kernel, stride=None, padding="valid", dilation=1):
    return windows(x, kernel, stride or kernel, padding, dilation, -np.inf).max((4, 5))


@either_format
def avg_pooling2d(x, kernel, stride=None, padding="valid", dilation=1, count_padding=False):
    return np.nanmean(
        windows(x, kernel, stride or kernel, padding, dilation, 0 if count_padding else np.nan), (4, 5)
    )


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
