"""The workloads in samediff, as a user would write them, trained by `fit` with default settings."""

from collections.abc import Sequence

import jax
import numpy as np

from samediff import SameDiff, SDVariable, TrainingConfig
from samediff.training import Adam, Sgd
from workloads.contender import Contender
from workloads.definitions import (
    CLASSES,
    Data,
    Embedding,
    LeNet,
    Lstm,
    Mobile,
    Perceptron,
    Pinn,
    ResNet,
    Transformer,
    Workload,
)


def dense_layers(
    sd: SameDiff, x: SDVariable, hidden: Sequence[int], outputs: int, activation: str = "relu"
) -> SDVariable:
    for units in hidden:
        x = sd.layers.dense(x, units, activation=activation)
    return sd.layers.dense(x, outputs)


def conv_norm(sd: SameDiff, x: SDVariable, filters: int, kernel: int, stride: int = 1) -> SDVariable:
    return sd.layers.batch_norm(
        sd.layers.conv2d(x, filters, kernel, stride=stride, padding=kernel // 2, bias=False)
    )


def perceptron(sd: SameDiff, sizes: Perceptron, x: SDVariable) -> SDVariable:
    return dense_layers(sd, x, sizes.hidden, sizes.classes)


def lenet(sd: SameDiff, sizes: LeNet, x: SDVariable) -> SDVariable:
    for filters in sizes.channels:
        x = sd.cnn.max_pooling2d(sd.layers.conv2d(x, filters, 5, activation="relu"), 2)
    return dense_layers(sd, x.flatten_from(1), [sizes.hidden], CLASSES)


def resnet(sd: SameDiff, sizes: ResNet, x: SDVariable) -> SDVariable:
    for stage, filters in enumerate(sizes.channels):
        x = sd.nn.relu(conv_norm(sd, x, filters, 3, stride=2 if stage else 1))
        inner = sd.nn.relu(conv_norm(sd, x, filters, 3))
        x = sd.nn.relu(x + conv_norm(sd, inner, filters, 3))
    return sd.layers.dense(x.mean((2, 3)), CLASSES)


def mobile(sd: SameDiff, sizes: Mobile, x: SDVariable) -> SDVariable:
    x = sd.nn.relu(conv_norm(sd, x, sizes.channels, 1))
    for block in range(sizes.blocks):
        weights = sd.var(f"depthwise_{block}", shape=(3, 3, sizes.channels, 1), init="xavier")
        x = sd.nn.relu(sd.layers.batch_norm(sd.cnn.depthwise_conv2d(x, weights, padding="same")))
        x = sd.nn.relu(conv_norm(sd, x, sizes.channels, 1))
    return sd.layers.dense(x.mean((2, 3)), CLASSES)


def lstm(sd: SameDiff, sizes: Lstm, x: SDVariable) -> SDVariable:
    _, last, _ = sd.layers.lstm(x, sizes.units)
    return sd.layers.dense(last, CLASSES)


def transformer(sd: SameDiff, sizes: Transformer, tokens: SDVariable) -> SDVariable:
    positions = sd.var("positions", shape=(sizes.length, sizes.width), init="normal")
    x = sd.layers.embedding(tokens, sizes.vocabulary, sizes.width) + positions
    for _ in range(sizes.blocks):
        attended = sd.layers.multi_head_attention(
            sd.layers.layer_norm(x), sizes.heads, causal=True, bias=False
        )
        x = x + sd.nn.dropout(attended, rate=sizes.dropout)
        mixed = dense_layers(sd, sd.layers.layer_norm(x), [4 * sizes.width], sizes.width, "gelu")
        x = x + sd.nn.dropout(mixed, rate=sizes.dropout)
    return sd.layers.dense(sd.layers.layer_norm(x), sizes.vocabulary)


def embedding(sd: SameDiff, sizes: Embedding, pairs: SDVariable) -> SDVariable:
    users = sd.layers.embedding(pairs[:, 0], sizes.rows, sizes.width)
    items = sd.layers.embedding(pairs[:, 1], sizes.rows, sizes.width)
    return (users * items).sum(-1)


def pinn(sd: SameDiff, sizes: Pinn, x: SDVariable) -> SDVariable:
    return sd.grad(sd.grad(dense_layers(sd, x, sizes.hidden, 1, "tanh"), x), x)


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


class SameDiffContender(Contender):
    def __init__(self, workload: Workload, data: Data) -> None:
        super().__init__(workload, data)
        self.device = jax.default_backend()
        self.sd = sd = SameDiff(seed=0)
        x = sd.placeholder("x", (None, *self.inputs.shape[1:]), self.inputs.dtype)
        y = sd.placeholder("y", (None, *self.targets.shape[1:]), self.targets.dtype)
        loss = sd.loss.mean_squared_error if workload.regression else sd.loss.sparse_softmax_cross_entropy
        loss(y, MODELS[type(workload)](sd, workload, x))
        updater = {"adam": Adam, "sgd": Sgd}[workload.updater]
        sd.set_training_config(TrainingConfig(updater(workload.learning_rate)))

    def weights(self) -> list[np.ndarray]:
        return [variable.value for variable in self.sd.trainable_variables]

    def parameter_sizes(self) -> list[int]:
        return [array.size for array in self.weights()]

    def mean_loss(self, steps: int) -> float:
        return self.sd.fit(self._first(steps), batch_size=self.batch, shuffle=False, progress=False).loss[0]

    def train_epochs(self, epochs: int, batches: int) -> None:
        self.sd.fit(self._first(batches), epochs, self.batch, progress=False)

    def _first(self, batches: int) -> dict[str, np.ndarray]:
        return {"x": self.inputs[: batches * self.batch], "y": self.targets[: batches * self.batch]}
