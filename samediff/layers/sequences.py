"""Recurrent layers and attention."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from samediff.core.errors import ArgumentError, require_count
from samediff.core.types import NDArray
from samediff.graph.initializers import Init, initial_values
from samediff.graph.variable import SDVariable, apply
from samediff.layers.base import LayerMaker, known_size, require_variable
from samediff.ops.catalogue.attention import MultiHeadDotProductAttention
from samediff.ops.catalogue.gated_units import Gru
from samediff.ops.catalogue.lstm import LstmLayer


def _orthogonal(generator: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    """A random wide matrix with orthonormal rows, which keeps the length of the state that it multiplies."""
    q, r = np.linalg.qr(generator.normal(size=shape[::-1]))
    return np.transpose(q * np.sign(np.diagonal(r)))


def _open_forget_gate(generator: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    return np.repeat([0.0, 1.0, 0.0, 0.0], shape[0] // 4)


class SequenceLayers(LayerMaker):
    """The layers for inputs [batch, time, features]."""

    def lstm(
        self,
        x: SDVariable,
        units: int,
        *,
        lengths: Any = None,
        initial_h: Any = None,
        initial_c: Any = None,
        direction: str = "forward",
        merge: str = "concat",
        bias: bool = True,
        init: Init = "xavier_uniform",
        recurrent_init: Init | None = None,
        name: str | None = None,
    ) -> tuple[SDVariable, SDVariable, SDVariable]:
        """`sd.rnn.lstm_layer` over `x` [batch, time, in]. Gives the sequence, and the last h and c.

        As in Keras, `input_weights` start from `init`, `recurrent_weights` are orthogonal unless
        `recurrent_init` is given, and `bias` is 1 for the forget gate and 0 for the others.
        """
        with self._layer("lstm", name, x) as name:
            biases = {"bias": _open_forget_gate} if bias else {}
            parts = self._recurrent_variables(name, x, units, 4, direction, init, recurrent_init, biases)
            given = {"initial_h": initial_h, "initial_c": initial_c, "lengths": lengths}
            op = LstmLayer(x, **parts, **given, direction=direction, merge=merge, name=name)
            sequence, h, c = apply(self._graph, op)
            return sequence, h, c

    def gru(
        self,
        x: SDVariable,
        units: int,
        *,
        lengths: Any = None,
        initial_h: Any = None,
        direction: str = "forward",
        merge: str = "concat",
        bias: bool = True,
        init: Init = "xavier_uniform",
        recurrent_init: Init | None = None,
        name: str | None = None,
    ) -> tuple[SDVariable, SDVariable]:
        """`sd.rnn.gru` over `x` [batch, time, in]. Gives the sequence and the last h.

        As in Keras, `input_weights` start from `init`, `recurrent_weights` are orthogonal unless
        `recurrent_init` is given, and `bias` and `recurrent_bias` are 0.
        """
        with self._layer("gru", name, x) as name:
            biases = dict.fromkeys(["bias", "recurrent_bias"] if bias else [], "zeros")
            parts = self._recurrent_variables(name, x, units, 3, direction, init, recurrent_init, biases)
            op = Gru(
                x, **parts, initial_h=initial_h, lengths=lengths, direction=direction, merge=merge, name=name
            )
            sequence, h = apply(self._graph, op)
            return sequence, h

    def multi_head_attention(
        self,
        x: SDVariable,
        heads: int,
        *,
        context: SDVariable | None = None,
        mask: Any = None,
        causal: bool = False,
        head_size: int | None = None,
        kv_heads: int | None = None,
        bias: bool = True,
        init: Init = "xavier",
        name: str | None = None,
    ) -> SDVariable:
        """Let `x` [batch, time, features] attend to `context`, or to itself. The result has the shape of `x`.

        `head_size` defaults to features / heads, and `kv_heads`, the number of heads of the keys and values,
        to `heads`. `mask` and `causal` are those of `sd.nn.dot_product_attention`. If the padding of `x` may
        hold NaN, mask it as a query too, and not only as a key.
        """
        context, kv_heads = x if context is None else context, heads if kv_heads is None else kv_heads
        require_count("heads", heads)
        require_count("kv_heads", kv_heads)
        with self._layer("multi_head_attention", name, x) as name:
            require_variable("The context of multi_head_attention", context)
            features, others = known_size(x, -1, name), known_size(context, -1, name)
            if head_size is None and features % heads:
                raise ArgumentError(f"{features} features do not divide into {heads} heads. Give head_size.")
            size = features // heads if head_size is None else head_size
            require_count("head_size", size)
            shapes = {
                "q": (features, heads * size),
                "k": (others, kv_heads * size),
                "v": (others, kv_heads * size),
                "out": (heads * size, features),
            }
            parts: dict[str, Any] = {}
            for part, shape in shapes.items():
                parts[f"{part}_weights"] = self._var(f"{name}/{part}_weights", shape, init, x)
                if bias and part != "k":
                    parts[f"{part}_bias"] = self._var(f"{name}/{part}_bias", shape[1:], "zeros", x)
            op = MultiHeadDotProductAttention(
                x, context, context, **parts, mask=mask, heads=heads, causal=causal, name=name
            )
            return apply(self._graph, op)

    def _recurrent_variables(
        self,
        name: str,
        x: SDVariable,
        units: int,
        gates: int,
        direction: str,
        init: Init,
        recurrent_init: Init | None,
        biases: Mapping[str, Init],
    ) -> dict[str, Any]:
        require_count("units", units)
        rows = {
            "input_weights": ((known_size(x, -1, name),), init),
            "recurrent_weights": ((units,), _orthogonal if recurrent_init is None else recurrent_init),
            **{part: ((), scheme) for part, scheme in biases.items()},
        }
        both = direction == "bidirectional"
        return {
            part: self._var(
                f"{name}/{part}", (*[2] * both, *sizes, gates * units), _twice(scheme) if both else scheme, x
            )
            for part, (sizes, scheme) in rows.items()
        }


def _twice(init: Init) -> Init:
    """One draw for each direction. A single one would count the first axis into the fans."""
    return lambda generator, shape: np.stack(
        [initial_values(init, shape[1:], lambda: generator) for _ in range(2)]
    )
