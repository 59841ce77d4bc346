"""Mappings of the LSTM and the GRU. ONNX stacks the directions, and has its own order of gates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.core.types import INT32
from samediff.interop.mappings import Unsupported
from samediff.interop.to_onnx.exporter import mapping
from samediff.interop.to_onnx.shapes import swapped
from samediff.interop.to_onnx.writer import Value, Writer, fixed

_ACTIVATIONS = ("sigmoid", "tanh", "relu", "softsign")


@mapping("lstm_layer")
def lstm(g: Writer, op: Any, x: Value, *inputs: Any) -> list[Value]:
    input_weights, recurrent_weights, bias, h, c, lengths, peepholes = inputs
    if op.cell_clip is not None:
        raise Unsupported("cell_clip")
    activations = [op.gate_activation, op.cell_activation, op.output_activation]
    for name in sorted(set(activations).difference(_ACTIVATIONS)):
        raise Unsupported(f"the activation {name}")
    return _layer(
        g,
        op,
        x,
        [_gates(g, op, each, (0, 3, 1, 2)) for each in (input_weights, recurrent_weights, bias, None)],
        [h, c],
        lengths,
        _gates(g, op, peepholes, (0, 2, 1)),
        activations=[name.title() for name in activations] * (1 + (op.direction == "bidirectional")),
    )


@mapping("gru")
def gru(g: Writer, op: Any, x: Value, *inputs: Any) -> list[Value]:
    input_weights, recurrent_weights, bias, h, lengths, recurrent_bias = inputs
    weights = [
        _gates(g, op, each, (1, 0, 2)) for each in (input_weights, recurrent_weights, bias, recurrent_bias)
    ]
    return _layer(g, op, x, weights, [h], lengths, linear_before_reset=int(op.reset_after))


def _by_direction(g: Writer, op: Any, x: Value | None) -> Value | None:
    return x and g.unsqueeze(x, [] if op.direction == "bidirectional" else [0])


def _gates(g: Writer, op: Any, x: Value | None, order: Sequence[int]) -> Value | None:
    """Weights for each direction, with the gates on their last axis in another order."""
    if x is None:
        return None
    parts = g.node("Split", _by_direction(g, op, x), outputs=len(order), axis=-1, num_outputs=len(order))
    return g.Concat(*(parts[gate] for gate in order), axis=-1)


def _layer(
    g: Writer,
    op: Any,
    x: Value,
    weights: Sequence[Any],
    states: Sequence[Value | None],
    lengths: Value | None,
    *further: Value | None,
    **attributes: Any,
) -> list[Value]:
    input_weights, recurrent_weights, *biases = weights
    units, both = fixed(recurrent_weights.shape[1], "the number of units"), op.direction == "bidirectional"
    if 0 in x.shape:
        raise Unsupported("ONNX Runtime cannot take an empty input")
    given = biases[0] or biases[1]
    first = [_by_direction(g, op, state) for state in states]
    sequence, *last = g.node(
        op.onnx_name(),
        x if op.time_major else swapped(x, 0, 1),
        swapped(input_weights),
        swapped(recurrent_weights),
        given
        and g.Concat(*(bias or g.Expand(np.zeros((), x.dtype), g.Shape(given)) for bias in biases), axis=1),
        lengths and lengths.astype(INT32),
        *first,
        *further,
        outputs=1 + len(states),
        hidden_size=units,
        direction="reverse" if op.direction == "backward" else op.direction,
        **attributes,
    )
    if lengths:  # ONNX leaves the last state of an empty sequence open
        is_empty = g.Unsqueeze(g.Equal(lengths.astype(INT32), 0), [1])
        last = [g.Where(is_empty, start or 0, end) for start, end in zip(first, last, strict=True)]
    if both and op.merge == "concat":
        sequence = g.Reshape(sequence.transposed((0, 2, 1, 3)), [0, 0, 2 * units])
    else:
        sequence = g.ReduceSum(sequence, [1], keepdims=0) if both else g.Squeeze(sequence, [1])
    sequence = sequence if op.time_major else sequence.transposed((1, 0, 2))
    return [sequence, *(state if both else g.Squeeze(state, [0]) for state in last)]
