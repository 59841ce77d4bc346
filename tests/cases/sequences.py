"""Cases for the recurrent ops, and for attention and losses over sequences."""

import network_references as ref
import numpy as np

from cases.support import between, bools, case, normal, variant


def arrays(*shapes):
    return [normal(*shape) for shape in shapes]


LENGTHS = np.array([2, 4, 0], "int32")
BOTH = {"direction": "bidirectional"}
LABELS = np.array([[1, 1, 9], [2, 1, 2], [0, 0, 0]], "int32")
CTC_LENGTHS = np.array([2, 3, 0], "int32"), np.array([4, 3, 2], "int32")

CASES = [
    case(
        "lstm_layer",
        ref.lstm_layer,
        *arrays((3, 4, 5), (5, 8), (2, 8), (8,), (3, 2), (3, 2)),
        LENGTHS,
        normal(6),
        cell_clip=0.7,
    ),
    variant(
        "lstm_layer", ref.lstm_layer, *arrays((3, 4, 5), (2, 5, 8), (2, 2, 8)), *[None] * 3, LENGTHS, **BOTH
    ),
    variant(
        "lstm_layer",
        ref.lstm_layer,
        *arrays((4, 3, 5), (5, 8), (2, 8)),
        direction="backward",
        time_major=True,
        gate_activation="softsign",
        cell_activation="identity",
        output_activation="softplus",
    ),
    variant("lstm_layer", ref.lstm_layer, *arrays((3, 0, 5), (5, 8), (2, 8), (8,), (3, 2), (3, 2))),
    variant("lstm_layer", ref.lstm_layer, *arrays((0, 4, 5), (5, 8), (2, 8))),
    case(
        "lstm_block",
        ref.lstm_block,
        *arrays((3, 4, 5), (7, 8), (8,), (3, 2), (3, 2)),
        LENGTHS,
        normal(6),
        forget_bias=1.0,
    ),
    case(
        "lstm_cell",
        ref.lstm_cell,
        *arrays((3, 5), (3, 2), (3, 2), (7, 8), (8,), (6,)),
        forget_bias=1.0,
        cell_clip=0.7,
    ),
    case("gru", ref.gru, *arrays((3, 4, 5), (5, 6), (2, 6), (6,), (3, 2)), LENGTHS, normal(6)),
    variant(
        "gru",
        ref.gru,
        *arrays((3, 4, 5), (2, 5, 6), (2, 2, 6), (2, 6), (2, 3, 2)),
        None,
        normal(2, 6),
        reset_after=False,
        merge="sum",
        **BOTH,
    ),
    case("gru_cell", ref.gru_cell, *arrays((3, 5), (3, 2), (7, 4), (7, 2), (4,), (2,))),
    case(
        "sru", ref.sru, *arrays((3, 4, 2), (6, 2), (4,), (3, 2)), LENGTHS, normal(3, 2), direction="backward"
    ),
    case("sru_cell", ref.sru_cell, *arrays((3, 2), (3, 2), (2, 6), (4,))),
    variant(
        "dot_product_attention",
        ref.grouped_attention,
        *arrays((2, 3, 4, 2), (2, 5, 2, 2), (2, 5, 2, 3)),
        bools(2, 4, 1, 5),
        causal=True,
    ),
    case(
        "multi_head_dot_product_attention",
        ref.multi_head_attention,
        *arrays((2, 3, 5), (2, 4, 3), (2, 4, 2), (5, 4), (3, 4), (2, 6), (6, 3)),
        bools(2, 1, 3, 4),
        *arrays((4,), (6,), (3,)),
        heads=2,
    ),
    variant(
        "multi_head_dot_product_attention",
        ref.multi_head_attention,
        *normal(3, 2, 3, 2),
        *arrays((2, 8), (2, 4), (2, 2), (4, 3)),
        heads=4,
        causal=True,
        scale=0.3,
    ),
    case("rotary_embedding", ref.rotary_embedding, normal(2, 3, 2, 6)),
    variant(
        "rotary_embedding",
        ref.rotary_embedding,
        normal(2, 3, 2, 6),
        np.array([[5, 0, 900], [-2, 1, 1]]),
        base=50.0,
        interleaved=True,
    ),
    variant("rotary_embedding", ref.rotary_embedding, normal(2, 0, 2, 6)),
    case("ctc_loss", ref.ctc_loss, LABELS, normal(3, 4, 3), *CTC_LENGTHS, between(1, 2, 3)),
    variant("ctc_loss", ref.ctc_loss, LABELS - 1, normal(3, 4, 3), *CTC_LENGTHS, blank=-1, reduction="none"),
    variant("ctc_loss", ref.ctc_loss, LABELS[:, :0], normal(3, 4, 3), 0 * LENGTHS, LENGTHS),
]
