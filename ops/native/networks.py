"""ND4J's layouts for normalisation, attention and recurrent ops."""

from typing import Any

from samediff.core.errors import ArgumentError, ShapeError
from samediff.ops.catalogue.activations import Sigmoid
from samediff.ops.catalogue.binary import Mul
from samediff.ops.catalogue.creation import Ones
from samediff.ops.catalogue.diagonals import Eye
from samediff.ops.catalogue.linalg import BiasAdd, Linear
from samediff.ops.catalogue.shapes import (
    BroadcastTo,
    Concat,
    ExpandDims,
    Reshape,
    Split,
    Squeeze,
    Stack,
    Transpose,
)
from samediff.ops.catalogue.unary import Tanh
from samediff.ops.function import Run
from samediff.ops.layouts import VARIABLE, decode
from samediff.ops.native.table import Ints, flagged, native, sizes, sorted_axes


@native("bias_add", inputs="x bias", b="channels_first?")
def _bias_add(run: Run, op: Any, x: Any, bias: Any, channels_first: bool = False) -> Any:
    return run(op(x, bias, 1 if channels_first else -1))


@native("batch_norm", inputs="x mean variance gain? bias?", i="has_gain has_bias axes?*", t="epsilon")
def _batch_norm(
    run: Run, op: Any, x: Any, mean: Any, variance: Any, epsilon: float, axes: Ints = (-1,), **given: Any
) -> Any:
    axes = sorted_axes(x, axes)
    shape = sizes(run, x, axes)  # ND4J's arrays may have size 1 on the other axes
    parts = (mean, variance, *flagged(given, ("gain", "bias")))
    shaped = [None if part is None else run(Reshape(part, shape)) for part in parts]
    return run(op(x, *shaped, axis=axes, epsilon=epsilon))


@native("layer_norm", inputs="x gain bias?", i="axes*", b="channels_first?")
def _layer_norm(
    run: Run, op: Any, x: Any, gain: Any, axes: Ints, bias: Any = None, channels_first: bool = True
) -> Any:
    axes = sorted_axes(x, axes)
    out = run(op(x, run(Ones(sizes(run, x, axes), "int32")), axis=axes))
    axis = 1 if channels_first else x.ndim - 1
    if gain.ndim != 1 or x.shape[axis : axis + 1] not in (gain.shape, (None,)):
        raise ShapeError(f"The gain must be a vector along axis {axis}; see channels_first.")
    out = run(Mul(out, run(Reshape(gain, (-1,) + (1,) * (x.ndim - 1 - axis)))))
    return out if bias is None else run(BiasAdd(out, bias, axis))


@native("dot_product_attention", VARIABLE, inputs="q k v mask?", i="scaled return_weights")
def _attention(
    run: Run, op: Any, q: Any, k: Any, v: Any, scaled: int, return_weights: int, mask: Any = None
) -> Any:
    """ND4J's arrays are [batch, heads (optional), features, time], and its mask is [batch, key time]."""
    has_heads = q.ndim == 4
    q, k, v = (run(Transpose(x if has_heads else run(ExpandDims(x, 1)), (0, 3, 1, 2))) for x in (q, k, v))
    mask = None if mask is None else run(ExpandDims(mask, (1, 2)))
    values = [v]
    if return_weights:  # attending to an identity matrix gives the weights
        batch, keys, heads = sizes(run, k, range(3))
        identity = run(ExpandDims(run(Eye(keys, dtype="int32")), 1))
        values.append(run(BroadcastTo(identity, (batch, keys, heads, keys))))
    outputs = [
        run(Transpose(run(op(q, k, x, mask, scale=None if scaled else 1.0)), (0, 2, 3, 1))) for x in values
    ]
    return tuple(out if has_heads else run(Squeeze(out, 1)) for out in outputs)


@native("gruCell", 4, inputs="x h gate_weights candidate_weights gate_bias candidate_bias")
def _gru_cell(run: Run, op: Any, x: Any, h: Any, **given: Any) -> Any:
    """ND4J gives the reset and update gates and the candidate before the new state."""

    def scores(state: Any, part: str) -> Any:
        return run(Linear(run(Concat((x, state), 1)), given[f"{part}_weights"], given[f"{part}_bias"]))

    new_h = run(op(x, h, **given))
    reset, update = run(Split(run(Sigmoid(scores(h, "gate"))), 2, 1))
    return reset, update, run(Tanh(scores(run(Mul(reset, h)), "candidate"))), new_h


# By ND4J's code: our activation, and the alpha and beta with which ND4J's is the same function.
_ACTIVATIONS: dict[int, tuple[str, tuple[float, ...]]] = {
    0: ("tanh", ()),
    1: ("relu", ()),
    2: ("sigmoid", ()),
    3: ("identity", (1, 0)),
    4: ("leaky_relu", (0.01,)),
    8: ("elu", (1,)),
    9: ("softsign", ()),
    10: ("softplus", ()),
}
_LSTM_ACTIVATIONS = ("gate_activation", "cell_activation", "output_activation")
_LSTM_INPUTS = ("bias", "lengths", "initial_h", "initial_c", "peepholes")
_LSTM_OUTPUTS = ("return_sequence", "return_h", "return_c")


def _activations(given: dict[str, Any]) -> dict[str, str]:
    chosen, needed = {}, list[float]()
    for field in _LSTM_ACTIVATIONS:
        if given[field] not in _ACTIVATIONS:
            listing = ", ".join(f"{code} for {name}" for code, (name, _) in _ACTIVATIONS.items())
            raise ArgumentError(f"The argument {field} must be {listing}; not {given[field]}.")
        chosen[field], parameters = _ACTIVATIONS[given[field]]
        needed += parameters
    if list(given.get("alphas_and_betas", ())) != needed:
        raise ArgumentError(f"The alphas and betas of these activations can only be {needed}.")
    return chosen


@native(
    "lstmLayer",
    VARIABLE,
    inputs="x input_weights recurrent_weights " + " ".join(f"{name}?" for name in _LSTM_INPUTS),
    i="data_format direction " + " ".join(_LSTM_ACTIVATIONS),
    t="cell_clip alphas_and_betas?*",
    b=" ".join([*(f"has_{name}" for name in _LSTM_INPUTS), *_LSTM_OUTPUTS]),
)
def _lstm_layer(run: Run, op: Any, x: Any, input_weights: Any, recurrent_weights: Any, **given: Any) -> Any:
    layout = decode("data_format", given["data_format"], ("TNS", "NTS", "NST", "T2NS"))
    way = decode("direction", given["direction"], ("forward", "backward", "sum", "concat", "extra axis"))
    if (layout == "T2NS") != (way == "extra axis"):
        raise ArgumentError("The data format 3 and the direction 4 go only with each other.")
    if not any(given[flag] for flag in _LSTM_OUTPUTS):
        raise ArgumentError(f"One of {', '.join(_LSTM_OUTPUTS)} must be set.")
    sequence, h, c = run(
        op(
            run(Transpose(x, (0, 2, 1))) if layout == "NST" else x,
            input_weights,
            recurrent_weights,
            **dict(zip(_LSTM_INPUTS, flagged(given, _LSTM_INPUTS), strict=True)),
            **_activations(given),
            direction=way if way in ("forward", "backward") else "bidirectional",
            merge="sum" if way == "sum" else "concat",
            time_major=layout.startswith("T"),
            cell_clip=given["cell_clip"] or None,
        )
    )
    if layout == "NST":
        sequence = run(Transpose(sequence, (0, 2, 1)))
    elif layout == "T2NS":
        sequence = run(Stack(run(Split(sequence, 2, -1)), 1))
    return tuple(out for out, flag in zip((sequence, h, c), _LSTM_OUTPUTS, strict=True) if given[flag])
