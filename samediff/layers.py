"""`sd.layers`: methods that make a layer's variables and apply its ops."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from samediff.core.errors import DTypeError, ShapeError, require_choice, require_count
from samediff.core.types import FLOAT32, FLOATS, HALVES, DType
from samediff.graph import sources
from samediff.graph.initializers import Init
from samediff.graph.variable import SDVariable, apply
from samediff.namespaces.binding import Namespace
from samediff.ops import DifferentialFunction, find_op
from samediff.ops.catalogue.convolution import Conv2D
from samediff.ops.catalogue.indexing import EmbeddingLookup
from samediff.ops.catalogue.linalg import Linear
from samediff.ops.catalogue.normalization import LayerNorm, RunningBatchNorm
from samediff.ops.catalogue.unary import Identity
from samediff.ops.catalogue.windows import Padding, Pair, as_pair, channel_axis

Activation: TypeAlias = str | Callable[[SDVariable], SDVariable] | None

_ACTIVATIONS = (
    *("relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "swish", "tanh", "hard_tanh"),
    *("sigmoid", "log_sigmoid", "softplus", "softsign"),
)


class Layers(Namespace):
    """`sd.layers`. A layer named "fc" has the output "fc" and variables such as "fc/weights".

    Variables take the float dtype of the input. `activation` is the name of an `sd.nn` activation, or a
    function of a variable.
    """

    def dense(
        self,
        x: SDVariable,
        units: int,
        *,
        activation: Activation = None,
        bias: bool = True,
        init: Init = "xavier",
        name: str | None = None,
    ) -> SDVariable:
        """`activation(x @ weights + bias)` over the last axis, with `weights` [in, units]."""
        require_count("units", units)
        with self._layer("dense", name, x) as name:
            weights = self._var(f"{name}/weights", (_size(x, -1, name), units), init, x)
            offset = self._var(f"{name}/bias", (units,), "zeros", x) if bias else None
            return self._activated(Linear(x, weights, offset), activation, name, class_axis=-1)

    def conv2d(
        self,
        x: SDVariable,
        filters: int,
        kernel: Pair,
        *,
        stride: Pair = 1,
        padding: Padding = "valid",
        dilation: Pair = 1,
        groups: int = 1,
        data_format: str = "NCHW",
        activation: Activation = None,
        bias: bool = True,
        init: Init = "xavier",
        name: str | None = None,
    ) -> SDVariable:
        """A convolution to `filters` channels, with the options of `sd.cnn.conv2d`."""
        require_count("filters", filters)
        require_count("groups", groups)
        axis = channel_axis(data_format)
        with self._layer("conv2d", name, x) as name:
            if x.ndim != 4:
                raise ShapeError(
                    f"The layer {name!r} needs images with the axes {data_format}, not {x.node}."
                )
            shape = (*as_pair("kernel", kernel), _size(x, axis, name) // groups, filters)
            weights = self._var(f"{name}/weights", shape, init, x)
            offset = self._var(f"{name}/bias", (filters,), "zeros", x) if bias else None
            op = Conv2D(
                x,
                weights,
                offset,
                stride=stride,
                padding=padding,
                dilation=dilation,
                groups=groups,
                data_format=data_format,
            )
            return self._activated(op, activation, name, class_axis=axis)

    def batch_norm(
        self,
        x: SDVariable,
        axis: int = 1,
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
            shape = (_size(x, axis, name),)
            gain = self._var(f"{name}/gain", shape, "ones", x)
            bias = self._var(f"{name}/bias", shape, "zeros", x)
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
            sizes = {(_size(x, each, name), each % x.ndim) for each in np.atleast_1d(axis).tolist()}
            shape = [size for size, _ in sorted(sizes, key=lambda pair: pair[1])]
            gain = self._var(f"{name}/gain", shape, "ones", x)
            bias = self._var(f"{name}/bias", shape, "zeros", x)
            return apply(self._graph, LayerNorm(x, gain, bias, axis=axis, epsilon=epsilon, name=name))

    def embedding(
        self,
        ids: SDVariable,
        count: int,
        size: int,
        *,
        init: Init = "normal",
        dtype: Any = "float32",
        name: str | None = None,
    ) -> SDVariable:
        """The row of `weights` [count, size] for each of `ids`, which run from 0 to `count - 1`."""
        require_count("count", count)
        require_count("size", size)
        with self._layer("embedding", name, ids) as name:
            table = sources.variable(
                self._graph, f"{name}/weights", shape=(count, size), init=init, dtype=dtype
            )
            return apply(self._graph, EmbeddingLookup(table, ids, name=name))

    @contextlib.contextmanager
    def _layer(self, kind: str, name: str | None, x: SDVariable) -> Iterator[str]:
        """Give the layer's full name, and leave nothing of the layer behind if it fails."""
        if not isinstance(x, SDVariable):
            raise DTypeError(f"The input of {kind} must be an SDVariable, not a {type(x).__name__}.")
        names = self._graph.names
        with self._graph.editing():
            # An earlier layer's output may have been renamed or dropped, while its variables remain.
            yield (
                names.unused(names.scoped(kind), ("weights", "gain")) if name is None else names.scoped(name)
            )

    def _var(self, name: str, shape: Sequence[int], init: Init, x: SDVariable) -> SDVariable:
        dtype: DType = x.dtype if x.dtype in FLOATS else FLOAT32
        return sources.variable(self._graph, name, shape=shape, init=init, dtype=dtype)

    def _activated(
        self, op: DifferentialFunction, activation: Activation, name: str, class_axis: int
    ) -> SDVariable:
        if activation is None:
            return apply(self._graph, op.replace(name=name))
        x = apply(self._graph, op.replace(name=f"{name}/{op.op_name}"))
        if callable(activation):
            return apply(self._graph, Identity(activation(x), name=name))
        require_choice("activation", activation, (*_ACTIVATIONS, "softmax", "log_softmax"))
        arguments = (x,) if activation in _ACTIVATIONS else (x, class_axis)
        result: SDVariable = apply(self._graph, find_op(activation)(*arguments, name=name))
        return result


def _size(x: SDVariable, axis: int, layer: str) -> int:
    size = x.shape[axis] if -x.ndim <= axis < x.ndim else None
    if size is None:
        raise ShapeError(
            f"The layer {layer!r} needs a known size on axis {axis} of {x.node} to make its variables."
        )
    return size
