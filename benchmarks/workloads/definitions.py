"""The sizes and the data of each workload, apart from any library."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

Data = tuple[np.ndarray, np.ndarray]  # inputs and targets, with one example in each row

CLASSES = 10


@dataclass(frozen=True)
class Workload(ABC):
    """A model and its data. Its fields are the sizes that `resized` varies."""

    batch: int

    regression: ClassVar[bool] = False  # squared error, in place of softmax cross-entropy
    updater: ClassVar[str] = "adam"
    learning_rate: ClassVar[float] = 1e-3
    tolerance: ClassVar[float] = 1e-3  # of the contenders' first losses, from the same weights

    @abstractmethod
    def examples(self, rng: Generator, count: int) -> Data: ...

    def data(self, batches: int) -> Data:
        return self.examples(np.random.default_rng(0), batches * self.batch)

    def sizes(self) -> str:
        return ", ".join(f"{name} {size}" for name, size in dataclasses.asdict(self).items())

    def resized(self, rng: Generator) -> "Workload":
        """The same model with each size, and the area of an image, scaled by a factor from 1/2 to 2."""

        def scaled(name: str, size: int | tuple[int, ...]) -> int | tuple[int, ...]:
            if isinstance(size, tuple):
                return tuple(scaled(name, each) for each in size)
            factor = 2 ** rng.uniform(-1, 1)
            return round(size * (factor**0.5 if name == "side" else factor))

        return type(self)(**{name: scaled(name, size) for name, size in dataclasses.asdict(self).items()})


def _labelled(rng: Generator, shape: tuple[int, ...], classes: int = CLASSES) -> Data:
    return rng.random(shape, "float32"), rng.integers(classes, size=shape[0], dtype="int32")


@dataclass(frozen=True)
class Perceptron(Workload):
    """Dense layers with relu between them."""

    features: int
    hidden: tuple[int, ...]
    classes: int

    def examples(self, rng: Generator, count: int) -> Data:
        return _labelled(rng, (count, self.features), self.classes)


@dataclass(frozen=True)
class ImageClassifier(Workload):
    """A model of square NCHW images."""

    side: int

    colors: ClassVar[int] = 3

    def examples(self, rng: Generator, count: int) -> Data:
        return _labelled(rng, (count, self.colors, self.side, self.side))


@dataclass(frozen=True)
class LeNet(ImageClassifier):
    """5x5 convolutions, each with relu and 2x2 max pooling, then two dense layers."""

    channels: tuple[int, ...]
    hidden: int

    colors: ClassVar[int] = 1

    @property
    def flat_size(self) -> int:
        """The number of inputs of the first dense layer."""
        side = self.side
        for _ in self.channels:
            side = (side - 4) // 2
        return self.channels[-1] * side**2


@dataclass(frozen=True)
class ResNet(ImageClassifier):
    """Stages of a 3x3 convolution (stride 2 after the first) and a residual block of two more.

    Each convolution has batch norm. The mean over the image goes to a dense layer.
    """

    channels: tuple[int, ...]


@dataclass(frozen=True)
class Mobile(ImageClassifier):
    """A 1x1 convolution, then blocks of a depthwise 3x3 and a 1x1 one, each with batch norm and relu.

    The mean over the image goes to a dense layer.
    """

    channels: int

    blocks: ClassVar[int] = 2


@dataclass(frozen=True)
class Lstm(Workload):
    """An LSTM whose last state goes to a dense layer."""

    length: int
    features: int
    units: int

    def examples(self, rng: Generator, count: int) -> Data:
        return _labelled(rng, (count, self.length, self.features))


@dataclass(frozen=True)
class Transformer(Workload):
    """A causal language model: learned positions, norms first, gelu, and no biases in the attention."""

    length: int
    head_size: int
    vocabulary: int

    blocks: ClassVar[int] = 2
    heads: ClassVar[int] = 4
    dropout: ClassVar[float] = 0.1  # of each residual branch
    tolerance: ClassVar[float] = 2e-2  # each library draws other dropout masks

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    def examples(self, rng: Generator, count: int) -> Data:
        tokens = rng.integers(self.vocabulary, size=(count, self.length + 1), dtype="int32")
        return tokens[:, :-1].copy(), tokens[:, 1:].copy()


@dataclass(frozen=True)
class Embedding(Workload):
    """The dot product of a row from each of two tables, with squared error."""

    rows: int
    width: int

    regression: ClassVar[bool] = True
    updater: ClassVar[str] = "sgd"
    learning_rate: ClassVar[float] = 0.1

    def examples(self, rng: Generator, count: int) -> Data:
        return rng.integers(self.rows, size=(count, 2), dtype="int32"), rng.random(count, "float32")


@dataclass(frozen=True)
class Pinn(Workload):
    """A tanh network u(x), with the squared error of its second derivative in x."""

    hidden: tuple[int, ...]

    regression: ClassVar[bool] = True

    def examples(self, rng: Generator, count: int) -> Data:
        x = rng.random((count, 1), "float32")
        return x, -np.sin(np.pi * x)


WORKLOADS: dict[str, Workload] = {
    "tabular": Perceptron(batch=32, features=20, hidden=(64, 64), classes=3),
    "mlp": Perceptron(batch=128, features=784, hidden=(256,), classes=CLASSES),
    "lenet": LeNet(batch=64, side=28, channels=(20, 50), hidden=500),
    "resnet": ResNet(batch=64, side=32, channels=(16, 32, 64)),
    "mobile": Mobile(batch=32, side=28, channels=96),
    "lstm": Lstm(batch=32, length=64, features=32, units=128),
    "transformer": Transformer(batch=16, length=128, head_size=32, vocabulary=256),
    "embedding": Embedding(batch=256, rows=100_000, width=64),
    "pinn": Pinn(batch=256, hidden=(32, 32, 32)),
}
