"""What the benchmark asks of each library, and the training loop that the peers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, SupportsFloat

import numpy as np

from workloads.definitions import Data, Workload


class Contender(ABC):
    """One library's model of a workload, with its data and its updater."""

    device: str  # "cpu" or "gpu"

    def __init__(self, workload: Workload, data: Data) -> None:
        self.batch = workload.batch
        self.inputs, self.targets = data

    @abstractmethod
    def parameter_sizes(self) -> list[int]:
        """The number of elements of each trained array."""

    @abstractmethod
    def mean_loss(self, steps: int) -> float:
        """Train on the first batches in order, and give their mean loss."""

    @abstractmethod
    def train_epochs(self, epochs: int, batches: int) -> None:
        """Train on the first `batches` batches, and wait for the last step."""

    def train(self, steps: int) -> None:
        """Take `steps` steps: those of one short epoch, or of several whole ones."""
        batches = min(steps, len(self.targets) // self.batch)
        self.train_epochs(steps // batches, batches)


class Peer(Contender):
    """A Python loop over the batches in order, so the peers are spared the shuffling that `fit` does."""

    @abstractmethod
    def step(self, x: Any, y: Any) -> SupportsFloat:
        """Update the weights for one batch, and give its loss without waiting for it."""

    @abstractmethod
    def set_parameters(self, arrays: list[np.ndarray]) -> None:
        """Take one array for each parameter, in samediff's layout."""

    def load(self, weights: Sequence[np.ndarray]) -> None:
        """Start from the weights of the samediff model, which makes its variables in the same order."""
        remaining, arrays = iter(weights), []
        for size in self.parameter_sizes():
            array = next(remaining)
            while array.size < size:  # the peers keep attention's q, k and v weights in one matrix
                array = np.concatenate([array, next(remaining)], axis=-1)
            arrays.append(array)
        self.set_parameters(arrays)

    def mean_loss(self, steps: int) -> float:
        return float(np.mean([float(loss) for loss in self._losses(steps)]))

    def train_epochs(self, epochs: int, batches: int) -> None:
        for _ in range(epochs):
            *_, last = self._losses(batches)
        float(last)

    def _losses(self, batches: int) -> Iterator[SupportsFloat]:
        for start in range(0, batches * self.batch, self.batch):
            yield self.step(self.inputs[start : start + self.batch], self.targets[start : start + self.batch])
