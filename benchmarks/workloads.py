"""The benchmark's models, each written in samediff, in JAX and in PyTorch from the same weights.

Every workload is a stack of 5x5 convolutions, each with relu and 2x2 max pooling (there may be none), then
dense layers with relu between them. It is trained by Adam on softmax cross-entropy, from NumPy data.
"""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from jax import lax

from samediff import SameDiff, TrainingConfig
from samediff.training import Adam

LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class Workload:
    input_shape: tuple[int, ...]
    channels: tuple[int, ...]
    units: tuple[int, ...]
    batch_size: int
    steps: int  # in one timed epoch

    def data(self):
        rng = np.random.default_rng(0)
        count = self.batch_size * self.steps
        return rng.random((count, *self.input_shape), "float32"), rng.integers(self.units[-1], size=count)


WORKLOADS = {
    "tabular": Workload((20,), (), (64, 64, 3), batch_size=32, steps=2000),
    "mlp": Workload((784,), (), (256, 10), batch_size=128, steps=400),
    "lenet": Workload((1, 28, 28), (20, 50), (500, 10), batch_size=64, steps=60),
}


class SameDiffModel:
    """The model as a user would write it, with default settings."""

    def __init__(self, workload, images, labels):
        self.sd = sd = SameDiff(seed=0)
        x = sd.placeholder("x", (None, *workload.input_shape))
        for filters in workload.channels:
            x = sd.cnn.max_pooling2d(sd.layers.conv2d(x, filters, 5, activation="relu"), 2)
        x = x.flatten_from(1)
        for units in workload.units[:-1]:
            x = sd.layers.dense(x, units, activation="relu")
        logits = sd.layers.dense(x, workload.units[-1])
        sd.loss.sparse_softmax_cross_entropy(sd.placeholder("y", (None,), "int32"), logits)
        sd.set_training_config(TrainingConfig(Adam(LEARNING_RATE)))
        self.images, self.labels, self.batch_size = images, labels, workload.batch_size

    def layers(self):
        """(weights, bias) for each layer."""
        values = [variable.value for variable in self.sd.trainable_variables]
        return list(zip(values[::2], values[1::2], strict=True))

    def mean_loss(self, steps):
        """Train on the first batches in order, and give their mean loss."""
        data = {"x": self.images[: steps * self.batch_size], "y": self.labels[: steps * self.batch_size]}
        return self.sd.fit(data, batch_size=self.batch_size, shuffle=False, progress=False).loss[0]

    def epoch(self):
        self.sd.fit({"x": self.images, "y": self.labels}, batch_size=self.batch_size, progress=False)


class Peer:
    """A Python loop over the batches in order, so the peers are spared the shuffling that `fit` does."""

    def mean_loss(self, steps):
        return np.mean([float(loss) for loss in self.train(steps)])

    def epoch(self):
        float(self.train(len(self.labels) // self.batch_size)[-1])  # waits for the last step

    def train(self, steps):
        edges = range(0, (steps + 1) * self.batch_size, self.batch_size)
        return [self.step(self.images[a:b], self.labels[a:b]) for a, b in itertools.pairwise(edges)]


class JaxModel(Peer):
    """One jitted, donating Optax step, channels last."""

    def __init__(self, workload, images, labels, layers):
        convolutions = len(workload.channels)
        if convolutions:
            images = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
            weights, bias = layers[convolutions]
            by_position = weights.reshape(workload.channels[-1], -1, len(bias)).swapaxes(0, 1)
            layers = [
                *layers[:convolutions],
                (by_position.reshape(weights.shape), bias),
                *layers[convolutions + 1 :],
            ]
        self.images, self.labels, self.batch_size = images, labels.astype("int32"), workload.batch_size
        optimizer = optax.adam(LEARNING_RATE)
        self.params = jax.tree.map(jnp.array, layers)
        self.state = optimizer.init(self.params)

        def loss_of(params, x, y):
            for weights, bias in params[:convolutions]:
                x = lax.conv_general_dilated(
                    x, weights, (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
                )
                x = lax.reduce_window(
                    jax.nn.relu(x + bias), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
                )
            x = x.reshape(len(x), -1)
            for weights, bias in params[convolutions:-1]:
                x = jax.nn.relu(x @ weights + bias)
            return optax.softmax_cross_entropy_with_integer_labels(
                x @ params[-1][0] + params[-1][1], y
            ).mean()

        def update(params, state, x, y):
            loss, grads = jax.value_and_grad(loss_of)(params, x, y)
            changes, state = optimizer.update(grads, state)
            return optax.apply_updates(params, changes), state, loss

        self.update = jax.jit(update, donate_argnums=(0, 1))

    def step(self, x, y):
        self.params, self.state, loss = self.update(self.params, self.state, x, y)
        return loss


class TorchModel(Peer):
    """Fused Adam, channels last."""

    def __init__(self, workload, images, labels, layers):
        modules = []
        for weights, bias in layers:
            if weights.ndim == 4:
                layer = torch.nn.Conv2d(*weights.shape[2:], kernel_size=5)
                modules += [layer, torch.nn.ReLU(), torch.nn.MaxPool2d(2)]
                weights = weights.transpose(3, 2, 0, 1)
            else:
                layer = torch.nn.Linear(*weights.shape)
                modules += [torch.nn.Flatten(), layer, torch.nn.ReLU()]
                weights = weights.T
            layer.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(bias)})
        self.device = "cuda" if jax.default_backend() == "gpu" else "cpu"
        self.network = torch.nn.Sequential(*modules[:-1]).to(self.device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.Adam(self.network.parameters(), LEARNING_RATE, fused=True)
        self.images, self.labels = torch.from_numpy(images), torch.from_numpy(labels)
        if workload.channels:
            self.images = self.images.contiguous(memory_format=torch.channels_last)
        self.batch_size = workload.batch_size

    def loss_of(self, x, y):
        return torch.nn.functional.cross_entropy(self.network(x), y)

    def step(self, x, y):
        self.optimizer.zero_grad()
        loss = self.loss_of(x.to(self.device), y.to(self.device))
        loss.backward()
        self.optimizer.step()
        return loss.detach()


class CompiledTorchModel(TorchModel):
    """The same, with the forward and backward passes through `torch.compile`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        torch.compiler.reset()
        self.loss_of = torch.compile(self.loss_of)


PEERS = {"JAX": JaxModel, "PyTorch": TorchModel, "torch.compile": CompiledTorchModel}
