"""Normalisation layers."""

from collections.abc import Sequence

import numpy as np

from samediff.core.types import FLOAT32, HALVES
from samediff.graph import sources
from samediff.graph.variable import SDVariable, apply
from samediff.layers.base import LayerMaker, known_size
from samediff.ops.catalogue.normalization import GroupNorm, LayerNorm, RmsNorm, RunningBatchNorm


class NormalizationLayers(LayerMaker):
    """The layers that have a `gain`, which starts at 1. A `bias` starts at 0."""

    def batch_norm(
        self,
        x: SDVariable,
        axis: int | Sequence[int] = 1,
        *,
        momentum: float = 0.1,
        epsilon: float = 1e-5,
        name: str | None = None,
    ) -> SDVariable:
        """Normalise each feature on `axis`: by the batch's statistics in training, else by running ones.

        Each training step moves the constants `running_mean` and `running_variance` a share `momentum` of
        the way to the batch's. The variables `gain` and `bias` are trained.
        """
        with self._layer("batch_norm", name, x) as name:
            gain, bias = self._gain_and_bias(name, x, axis)
            shape = _sizes(x, axis, name)
            dtype = FLOAT32 if gain.dtype in HALVES else gain.dtype
            mean = sources.constant(self._graph, f"{name}/running_mean", np.zeros(shape, dtype))
            variance = sources.constant(self._graph, f"{name}/running_variance", np.ones(shape, dtype))
            op = RunningBatchNorm(
                x, mean, variance, gain, bias, axis=axis, momentum=momentum, epsilon=epsilon, name=name
            )
            return apply(self._graph, op)

    def layer_norm(
        self, x: SDVariable, axis: int | Sequence[int] = -1, *, epsilon: float = 1e-5, name: str | None = None
    ) -> SDVariable:
        """Normalise each example over `axis`, with a trained `gain` and `bias`."""
        with self._layer("layer_norm", name, x) as name:
            gain, bias = self._gain_and_bias(name, x, axis)
            return apply(self._graph, LayerNorm(x, gain, bias, axis=axis, epsilon=epsilon, name=name))

    def rms_norm(
        self, x: SDVariable, axis: int | Sequence[int] = -1, *, epsilon: float = 1e-5, name: str | None = None
    ) -> SDVariable:
        """Divide each example by its root mean square over `axis`, with a trained `gain`."""
        with self._layer("rms_norm", name, x) as name:
            gain = self._gain(name, x, axis)
            return apply(self._graph, RmsNorm(x, gain, axis=axis, epsilon=epsilon, name=name))

    def group_norm(
        self, x: SDVariable, groups: int, axis: int = 1, *, epsilon: float = 1e-5, name: str | None = None
    ) -> SDVariable:
        """Normalise each of `groups` runs of an example's channels, with a trained `gain` and `bias`."""
        with self._layer("group_norm", name, x) as name:
            gain, bias = self._gain_and_bias(name, x, axis)
            op = GroupNorm(x, gain, bias, groups=groups, axis=axis, epsilon=epsilon, name=name)
            return apply(self._graph, op)

    def _gain(self, name: str, x: SDVariable, axis: int | Sequence[int]) -> SDVariable:
        return self._var(f"{name}/gain", _sizes(x, axis, name), "ones", x)

    def _gain_and_bias(
        self, name: str, x: SDVariable, axis: int | Sequence[int]
    ) -> tuple[SDVariable, SDVariable]:
        return self._gain(name, x, axis), self._var(f"{name}/bias", _sizes(x, axis, name), "zeros", x)


def _sizes(x: SDVariable, axis: int | Sequence[int], layer: str) -> list[int]:
    """The sizes of some axes, in the order of `x`."""
    sizes = [(known_size(x, each, layer), each % x.ndim) for each in np.atleast_1d(axis).tolist()]
    return [size for size, _ in sorted(sizes, key=lambda pair: pair[1])]
