"""A graph's seed, and how much of it has been used."""

import dataclasses
import functools

import numpy as np

from samediff.core.types import NDArray

_WEIGHTS, _SHUFFLING, _OPS = range(3)


@dataclasses.dataclass
class Randomness:
    """Everything random follows from the seed and these counters, so saving them makes it repeat."""

    seed: int
    weights: int = 0  # variables that an init scheme has filled
    streams: int = 0  # ops that have been defined
    draws: int = 0  # calls and training steps in which ops drew
    shuffles: int = 0  # epochs that have been shuffled

    def next_weights(self) -> np.random.Generator:
        """The generator for a new variable's values."""
        self.weights += 1
        return np.random.default_rng([_WEIGHTS, self.weights, self.seed])

    def order(self, shuffles: int, count: int) -> NDArray:
        """The order of `count` examples in the epoch that follows this many shuffled ones."""
        return np.random.default_rng([_SHUFFLING, shuffles + 1, self.seed]).permutation(count)

    def words(self) -> NDArray:
        """What the keys of the next call's ops are made from."""
        return np.array([_seed_word(self.seed), self.draws % 2**32], np.uint32)


@functools.lru_cache(maxsize=64)
def _seed_word(seed: int) -> int:
    return int(np.random.SeedSequence([_OPS, seed]).generate_state(1)[0])
