"""Layers in plain JAX, channels last. A `new_` function makes the parameters of its namesake."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Tree = Any  # arrays in nested lists and tuples

EPSILON = 1e-5
MOMENTUM = 0.1

_rng = np.random.default_rng(0)


def new_weights(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, "float32") / math.sqrt(math.prod(shape[:-1]))


def new_layer(*shape: int) -> Tree:
    """Weights, and a bias for their last axis."""
    return new_weights(*shape), np.zeros(shape[-1], "float32")


def new_dense_layers(*widths: int) -> Tree:
    return [new_layer(*pair) for pair in itertools.pairwise(widths)]


def dense_layers(layers: Tree, x: Array, activation: Callable[[Array], Array] = jax.nn.relu) -> Array:
    *hidden, (last_weights, last_bias) = layers
    for weights, bias in hidden:
        x = activation(x @ weights + bias)
    return x @ last_weights + last_bias


def conv(weights: Array, x: Array, stride: int = 1, padding: int = 0) -> Array:
    return lax.conv_general_dilated(
        x,
        weights,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // weights.shape[2],
    )


def max_pool(x: Array) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def new_norm(width: int) -> Tree:
    return np.ones(width, "float32"), np.zeros(width, "float32")


def norm(params: Tree, x: Array, axes: Sequence[int] = (-1,)) -> tuple[Array, Tree]:
    """`x` normalised over `axes`, and the (variance, mean) that were used."""
    gain, bias = params
    variance, mean = x.var(axes, keepdims=True), x.mean(axes, keepdims=True)
    return (x - mean) * lax.rsqrt(variance + EPSILON) * gain + bias, (variance, mean)


def new_conv_norm(kernel: int, inputs: int, filters: int) -> Tree:
    return new_weights(kernel, kernel, inputs, filters), new_norm(filters)


def new_statistics(conv_norms: Tree) -> Tree:
    """The running (variance, mean) of each `conv_norm`."""
    return [new_norm(weights.shape[-1]) for weights, _ in conv_norms]


def conv_norm(params: Tree, running: Tree, x: Array, stride: int = 1) -> tuple[Array, Tree]:
    """A padded convolution with batch norm, and its next running statistics."""
    weights, scaling = params
    x, seen = norm(scaling, conv(weights, x, stride, len(weights) // 2), (0, 1, 2))
    return x, jax.tree.map(lambda old, new: old + MOMENTUM * (new.ravel() - old), running, seen)


def causal_attention(params: Tree, x: Array, heads: int) -> Array:
    qkv_weights, out_weights = params
    q, k, v = jnp.split((x @ qkv_weights).reshape(*x.shape[:2], 3 * heads, -1), 3, axis=2)
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out_weights


def dropout(key: Array, x: Array, rate: float) -> Array:
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)
