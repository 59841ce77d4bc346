"""Random inputs for the op sweep."""

from collections.abc import Callable

import numpy as np

Inputs = Callable[[int], list[np.ndarray]]  # an op's inputs for one size

_rng = np.random.default_rng(0)


def restart() -> None:
    """Start the draws again, so that a case has the same inputs whichever others are run."""
    _rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, "float32")


def uniform(*shape: int, low: float = 0.0, high: float = 1.0) -> np.ndarray:
    return _rng.uniform(low, high, shape).astype("float32")


def integers(high: int, *shape: int) -> np.ndarray:
    return _rng.integers(high, size=shape, dtype="int64")


def weights(*shape: int) -> np.ndarray:
    """Small enough that a recurrence neither saturates nor magnifies rounding."""
    return normal(*shape) / shape[0] ** 0.5


def squares(count: int) -> Inputs:
    return lambda n: [normal(n, n) for _ in range(count)]


def images(n: int) -> list[np.ndarray]:
    """One NCHW batch, with as many images and channels as pixels on a side."""
    return [normal(n, n, n, n)]


def pictures(n: int) -> list[np.ndarray]:
    """One NHWC batch of RGB images."""
    return [uniform(4, n, n, 3)]


def recurrent(gates: int, biases: int) -> Inputs:
    """A sequence of n features, and the weights of n units."""
    return lambda n: [
        normal(n // 4, n // 2, n),
        *[weights(n, gates * n) for _ in range(2)],
        *[weights(gates * n) for _ in range(biases)],
    ]


def positive_definite(n: int) -> list[np.ndarray]:
    """One matrix with evenly spaced eigenvalues, so that float32 determines its vectors and determinant."""
    basis, _ = np.linalg.qr(_rng.normal(size=(n, n)))
    return [((basis * np.linspace(0.5, 1.6, n)) @ basis.T).astype("float32")]
