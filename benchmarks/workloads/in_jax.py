"""The workloads in hand-written JAX: one jitted, donating Optax step, channels last."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.nn import relu, sigmoid

from workloads import jax_layers as layers
from workloads.contender import Peer
from workloads.definitions import (
    CLASSES,
    Data,
    Embedding,
    ImageClassifier,
    LeNet,
    Lstm,
    Mobile,
    Perceptron,
    Pinn,
    ResNet,
    Transformer,
    Workload,
)
from workloads.jax_layers import Tree


class Model(NamedTuple):
    apply: Callable[[Tree, Tree, Array], tuple[Array, Tree]]  # (params, state, x) to (outputs, next state)
    params: Tree
    state: Tree = None  # running statistics, or a random key


def stateless(apply: Callable[[Tree, Array], Array], params: Tree) -> Model:
    return Model(lambda params, state, x: (apply(params, x), state), params)


def perceptron(sizes: Perceptron) -> Model:
    return stateless(
        layers.dense_layers, layers.new_dense_layers(sizes.features, *sizes.hidden, sizes.classes)
    )


def lenet(sizes: LeNet) -> Model:
    def apply(params: Tree, x: Array) -> Array:
        convs, head = params
        for weights, bias in convs:
            x = layers.max_pool(relu(layers.conv(weights, x) + bias))
        # Flattened channels first, as the others do, so that all can start from the same weights.
        return layers.dense_layers(head, x.transpose(0, 3, 1, 2).reshape(len(x), -1))

    convs = [layers.new_layer(5, 5, *pair) for pair in itertools.pairwise((sizes.colors, *sizes.channels))]
    return stateless(apply, (convs, layers.new_dense_layers(sizes.flat_size, sizes.hidden, CLASSES)))


def resnet(sizes: ResNet) -> Model:
    def apply(params: Tree, running: Tree, x: Array) -> tuple[Array, Tree]:
        stages, head = params
        updated = []
        for stage, (convs, old) in enumerate(zip(stages, running, strict=True)):
            x, entry = layers.conv_norm(convs[0], old[0], x, stride=2 if stage else 1)
            x = relu(x)
            inner, first = layers.conv_norm(convs[1], old[1], x)
            inner, second = layers.conv_norm(convs[2], old[2], relu(inner))
            x = relu(x + inner)
            updated.append([entry, first, second])
        return layers.dense_layers(head, x.mean((1, 2))), updated

    stages = [
        [layers.new_conv_norm(3, inputs, filters) for inputs in (before, filters, filters)]
        for before, filters in itertools.pairwise((sizes.colors, *sizes.channels))
    ]
    head = layers.new_dense_layers(sizes.channels[-1], CLASSES)
    return Model(apply, (stages, head), [layers.new_statistics(convs) for convs in stages])


def mobile(sizes: Mobile) -> Model:
    def apply(params: Tree, running: Tree, x: Array) -> tuple[Array, Tree]:
        convs, head = params
        updated = []
        for conv, old in zip(convs, running, strict=True):
            x, new = layers.conv_norm(conv, old, x)
            x = relu(x)
            updated.append(new)
        return layers.dense_layers(head, x.mean((1, 2))), updated

    # The kernel of each convolution, and the channels that each of its filters sees.
    shapes = [(1, sizes.colors), *[(3, 1), (1, sizes.channels)] * sizes.blocks]
    convs = [layers.new_conv_norm(kernel, inputs, sizes.channels) for kernel, inputs in shapes]
    return Model(
        apply, (convs, layers.new_dense_layers(sizes.channels, CLASSES)), layers.new_statistics(convs)
    )


def lstm(sizes: Lstm) -> Model:
    def apply(params: Tree, x: Array) -> Array:
        input_weights, (recurrent_weights, bias), head = params

        def step(state: Tree, item: Array) -> tuple[Tree, None]:
            h, c = state
            i, f, g, o = jnp.split(item @ input_weights + h @ recurrent_weights + bias, 4, axis=-1)
            c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
            return (sigmoid(o) * jnp.tanh(c), c), None

        zeros = jnp.zeros((len(x), sizes.units))
        (last, _), _ = lax.scan(step, (zeros, zeros), x.swapaxes(0, 1))
        return layers.dense_layers(head, last)

    gates = 4 * sizes.units
    head = layers.new_dense_layers(sizes.units, CLASSES)
    return stateless(
        apply, (layers.new_weights(sizes.features, gates), layers.new_layer(sizes.units, gates), head)
    )


def transformer(sizes: Transformer) -> Model:
    gelu = functools.partial(jax.nn.gelu, approximate=False)

    def apply(params: Tree, key: Array, tokens: Array) -> tuple[Array, Array]:
        positions, table, blocks, last_norm, head = params
        x = table[tokens] + positions
        for first_norm, attention, second_norm, mixer in blocks:
            key, first_key, second_key = jax.random.split(key, 3)
            attended = layers.causal_attention(attention, layers.norm(first_norm, x)[0], sizes.heads)
            x = x + layers.dropout(first_key, attended, sizes.dropout)
            mixed = layers.dense_layers(mixer, layers.norm(second_norm, x)[0], gelu)
            x = x + layers.dropout(second_key, mixed, sizes.dropout)
        return layers.dense_layers(head, layers.norm(last_norm, x)[0]), key

    width = sizes.width
    blocks = [
        (
            layers.new_norm(width),
            (layers.new_weights(width, 3 * width), layers.new_weights(width, width)),
            layers.new_norm(width),
            layers.new_dense_layers(width, 4 * width, width),
        )
        for _ in range(sizes.blocks)
    ]
    tables = layers.new_weights(sizes.length, width), layers.new_weights(sizes.vocabulary, width)
    head = layers.new_dense_layers(width, sizes.vocabulary)
    return Model(apply, (*tables, blocks, layers.new_norm(width), head), jax.random.key(0))


def embedding(sizes: Embedding) -> Model:
    def apply(tables: Tree, pairs: Array) -> Array:
        users, items = tables
        return (users[pairs[:, 0]] * items[pairs[:, 1]]).sum(-1)

    return stateless(apply, [layers.new_weights(sizes.rows, sizes.width) for _ in range(2)])


def pinn(sizes: Pinn) -> Model:
    def apply(params: Tree, x: Array) -> Array:
        slope = jax.grad(lambda x: layers.dense_layers(params, x, jnp.tanh).sum())
        return jax.grad(lambda x: slope(x).sum())(x)

    return stateless(apply, layers.new_dense_layers(1, *sizes.hidden, 1))


MODELS = {
    Perceptron: perceptron,
    LeNet: lenet,
    ResNet: resnet,
    Mobile: mobile,
    Lstm: lstm,
    Transformer: transformer,
    Embedding: embedding,
    Pinn: pinn,
}


class JaxContender(Peer):
    def __init__(self, workload: Workload, data: Data) -> None:
        super().__init__(workload, data)
        self.device = jax.default_backend()
        if isinstance(workload, ImageClassifier):
            self.inputs = np.ascontiguousarray(self.inputs.transpose(0, 2, 3, 1))
        model = MODELS[type(workload)](workload)
        error = (
            optax.squared_error if workload.regression else optax.softmax_cross_entropy_with_integer_labels
        )
        optimizer = {"adam": optax.adam, "sgd": optax.sgd}[workload.updater](workload.learning_rate)

        def loss_of(params: Tree, state: Tree, x: Array, y: Array) -> tuple[Array, Tree]:
            outputs, state = model.apply(params, state, x)
            return error(outputs, y).mean(), state

        def update(params: Tree, state: Tree, moments: Tree, x: Array, y: Array) -> Tree:
            (loss, state), grads = jax.value_and_grad(loss_of, has_aux=True)(params, state, x, y)
            changes, moments = optimizer.update(grads, moments)
            return optax.apply_updates(params, changes), state, moments, loss

        self.update = jax.jit(update, donate_argnums=(0, 1, 2))
        self.params, self.state = jax.tree.map(jnp.array, (model.params, model.state))
        self.moments = optimizer.init(self.params)

    def parameter_sizes(self) -> list[int]:
        return [leaf.size for leaf in jax.tree.leaves(self.params)]

    def set_parameters(self, arrays: list[np.ndarray]) -> None:
        given = jax.tree.unflatten(jax.tree.structure(self.params), arrays)
        # Only depthwise weights change shape: [3, 3, channels, 1] to [3, 3, 1, channels].
        self.params = jax.tree.map(lambda old, new: jnp.array(new.reshape(old.shape)), self.params, given)

    def step(self, x: np.ndarray, y: np.ndarray) -> Array:
        self.params, self.state, self.moments, loss = self.update(self.params, self.state, self.moments, x, y)
        return loss
