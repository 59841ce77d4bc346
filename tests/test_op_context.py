import csv
import dataclasses
import json
from pathlib import Path

import image_references as image_ref
import jax
import network_references as network_ref
import numpy as np
import pytest
import references as ref
from cases import CASES
from scipy import special

from samediff import ArgumentError, DTypeError, RangeError, ShapeError, UnknownNameError
from samediff.ops import (
    DifferentialFunction,
    NoOpNameFoundError,
    OpContext,
    Operand,
    describe,
    execute,
    find_op,
    list_ops,
)
from samediff.ops.foreign import FOREIGN_NAMES
from samediff.ops.native import look_up
from samediff.ops.native.table import LAYOUTS

JAVA_OPS = Path(__file__).parents[2] / "shared/reference/ops.tsv"
rng = np.random.default_rng(0)
X, IMAGES, KERNEL = rng.normal(size=(2, 3, 4)), rng.normal(size=(2, 3, 6, 7)), rng.normal(size=(3, 2, 3, 4))
A, B, V = X[0], X[1], X[0, :, 0]
PROBABILITIES = special.softmax(B, -1)
VOLUMES, CUBE, POINTS = (
    rng.normal(size=shape) for shape in [(1, 3, 4, 5, 6), (2, 3, 1, 3, 3), (1, 1, 12, 2)]
)
COUNTS, COLUMN, ERRORS = np.arange(1.0, 13).reshape(3, 4) / 2, V[:, None] ** 2, A - B
STIRLING = COUNTS * np.log(COUNTS) - COUNTS + np.log(2 * np.pi * COUNTS) / 2


def run(name, *inputs, i=(), t=(), b=(), d=(), **attributes):
    with OpContext() as ctx:
        ctx.set_args(inputs, i, d, t, b)
        execute(name, ctx, **attributes)
        outputs = ctx.get_output_arrays()
    return outputs[0] if len(outputs) == 1 else outputs


def normalised(x, axis):
    return ref.layer_norm(x, 1, axis=axis)


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "expected"),
    [
        (
            "conv2d",
            (IMAGES, KERNEL),
            {"i": (3, 2, 2, 1, 1, 0, 1, 2, 0)},
            ref.conv2d(IMAGES, KERNEL, None, (2, 1), (1, 0), (1, 2)),
        ),
        (
            "conv2d",
            (IMAGES.transpose(0, 2, 3, 1), KERNEL.transpose(3, 2, 0, 1), A[0]),
            {"i": (-1, -1, 1, 1, 9, 9, 1, 1, 1, 1, 1)},
            ref.conv2d(IMAGES, KERNEL, A[0], padding="same").transpose(0, 2, 3, 1),
        ),
        (
            "depthwise_conv2d",
            (IMAGES, KERNEL.transpose(3, 0, 1, 2)),
            {"i": (3, 2, 1, 1, 0, 0, 1, 1, 0, 0, 2)},
            ref.depthwise_conv2d(IMAGES, KERNEL),
        ),
        (
            "maxpool2d",
            (IMAGES,),
            {"i": (2, 3, 1, 2, 0, 1, 2, 1, 0, 0)},
            ref.windows(IMAGES, (2, 3), (1, 2), (0, 1), (2, 1), -np.inf).max((4, 5)),
        ),
        (
            "avgpool2d",
            (IMAGES,),
            {"i": (2, 2, 2, 2, 1, 1, 1, 1, 0, 1)},
            ref.windows(IMAGES, 2, 2, 1, 1, 0).mean((4, 5)),
        ),
        ("matmul", (A, B), {"i": (1, 0, 1), "t": (2,)}, 2 * (A.T @ B).T),
        ("reduce_sum", (X,), {"i": (0, 2), "b": (True,)}, X.sum((0, 2), keepdims=True)),
        ("reduce_max", (X, [1]), {}, X.max(1)),
        ("mean", (X,), {}, X.mean()),
        ("reduce_variance", (X,), {"i": (1,), "b": (False, True)}, X.var(1, ddof=1)),
        ("reduce_logsumexp", (X,), {"i": (-1,), "t": (1,)}, special.logsumexp(X, -1, keepdims=True)),
        ("argmax", (X,), {"i": (1, 2), "d": ("int32",)}, X.reshape(2, -1).argmax(1)),
        ("argmin", (X,), {"i": (1,), "b": (True,)}, X.argmin(1, keepdims=True)),
        ("cumsum", ([[1, 2, 3]],), {"i": (1, 1, 1)}, [[5, 3, 0]]),
        ("cumprod", ([[1, 2], [3, 4]],), {"i": (1, 0)}, [[1, 1], [2, 6]]),
        ("softmax", (X,), {"i": (1,)}, special.softmax(X, 1)),
        ("concat", (A, B), {"i": (1,)}, np.hstack([A, B])),
        ("concat", (A, B, 0), {"b": (True,)}, np.vstack([A, B])),
        ("stack", (A, B), {}, X),
        ("split", (X,), {"i": (2, 2)}, np.split(X, 2, 2)),
        ("reshape", (X,), {"i": (-102, 6, -1)}, X.reshape(6, -1, order="F")),
        ("reshape", (X, [4, 6]), {}, X.reshape(4, 6)),
        ("permute", (X,), {"i": (1, 2, 0)}, X.transpose(1, 2, 0)),
        ("gather", (X,), {"i": (1, 2, 0)}, X[:, [2, 0]]),
        ("gather", (X, [3], 2), {}, X[..., [3]]),
        ("onehot", ([1, 0],), {"i": (0, 3), "t": (5, -1)}, [[-1, 5], [5, -1], [-1, -1]]),
        ("pad", (A, [[1, 0], [0, 2]]), {"i": (1,)}, np.pad(A, [[1, 0], [0, 2]], "reflect")),
        ("pad", (V, [[1, 1]]), {"i": (0,), "t": (7,)}, [7, *V, 7]),
        ("biasadd", (X, V), {"b": (True,)}, X + V[:, None]),
        (
            "batchnorm",
            (X, V, V**2, V),
            {"i": (0, 1, 1), "t": (0.1,)},
            ref.batch_norm(X, V, V**2, 1, V, epsilon=0.1),
        ),
        ("layer_norm", (X, V, V), {"i": (1, 2)}, normalised(X, (1, 2)) * V[:, None] + V[:, None]),
        ("layer_norm", (X, A[0]), {"i": (2,), "b": (False,)}, normalised(X, 2) * A[0]),
        (
            "huber_loss",
            (A, V[:, None] ** 2, B),
            {"i": (1,), "t": (0.5,)},
            (special.huber(0.5, A - B) * V[:, None] ** 2).sum(),
        ),
        (
            "softmax_cross_entropy_loss",
            (A, np.float64(1), PROBABILITIES),
            {"i": (0,), "t": (0,)},
            ref.softmax_cross_entropy(PROBABILITIES, A),
        ),
        (
            "sparse_softmax_cross_entropy_loss_with_logits",
            ([0, 3, 1], A),
            {},
            ref.sparse_softmax_cross_entropy([0, 3, 1], A),
        ),
        ("sub_scalar", (A,), {"t": (0.1,)}, A - 0.1),
        ("leakyrelu", (A,), {"t": (0.5,)}, np.maximum(A, A / 2)),
        ("gelu", (A,), {"i": (2,)}, A * special.expit(1.702 * A)),
        ("tile", (A,), {"i": (2, 1)}, np.tile(A, (2, 1))),
        ("cast", (A,), {"d": ("int8",)}, A.astype("int8")),
        ("add", (np.int64(2**40), 1), {}, 2**40 + 1),
        ("conv1d", (X, KERNEL[0], A[0]), {"i": (2, 1, 1, 2, 0)}, ref.conv(X, KERNEL[0], A[0], 1, 1, 2)),
        (
            "conv1d",
            (X.mT, KERNEL[0].T),
            {"i": (2, 1, 0, 1, 2, 1, 1)},
            ref.conv(np.pad(X, [(0, 0), (0, 0), (1, 0)]), KERNEL[0]).mT,
        ),
        (
            "deconv2d",
            (IMAGES, KERNEL.transpose(2, 3, 0, 1)),
            {"i": (3, 2, 2, 1, 1, 0, 1, 2, 0, 0, 1)},
            image_ref.deconv(IMAGES, KERNEL.mT, None, (2, 1), (1, 0), (1, 2)),
        ),
        (
            "sconv2d",
            (IMAGES, KERNEL, POINTS, V[:2]),
            {"i": (3, 2, 2, 1, 0, 0, 1, 1, 0)},
            ref.separable_conv2d(IMAGES, KERNEL, POINTS, V[:2], stride=(2, 1)),
        ),
        (
            "sconv2d",
            (IMAGES, KERNEL, A.ravel()),
            {"i": (3, 2, 1, 1, 0, 0, 1, 1, 0)},
            ref.depthwise_conv2d(IMAGES, KERNEL, A.ravel()),
        ),
        (
            "conv3dnew",
            (VOLUMES, CUBE),
            {"i": (2, 3, 1, 1, 2, 3, 1, 0, 0, 2, 1, 1, 0)},
            ref.conv(VOLUMES, CUBE, None, (1, 2, 3), (1, 0, 0), (2, 1, 1)),
        ),
        (
            "deconv3d",
            (VOLUMES, CUBE, V),
            {"i": (2, 3, 1, 1, 2, 1, 0, 1, 0, 1, 1, 1, 0)},
            image_ref.deconv(VOLUMES, CUBE, V, (1, 2, 1), (0, 1, 0)),
        ),
        (
            "maxpool3dnew",
            (VOLUMES,),
            {"i": (1, 2, 3, 2, 1, 2, 0, 0, 0, 1, 1, 1, 1, 0)},
            ref.max_pooling(VOLUMES, (1, 2, 3), (2, 1, 2), "same"),
        ),
        (
            "avgpool3dnew",
            (VOLUMES,),
            {"i": (2, 2, 3, 1, 1, 2, 1, 0, 1, 1, 1, 1, 0, 1)},
            ref.avg_pooling(VOLUMES, (2, 2, 3), (1, 1, 2), (1, 0, 1), count_padding=True),
        ),
        ("upsampling2d", (IMAGES,), {"i": (2, 3)}, IMAGES.repeat(2, 1).repeat(3, 2)),
        ("upsampling3d", (VOLUMES,), {"i": (2, 1, 3, 1)}, VOLUMES.repeat(2, 2).repeat(3, 4)),
        (
            "lrn",
            (IMAGES,),
            {"i": (1,), "t": (2, 0.3, 0.75)},
            image_ref.local_response_normalization(IMAGES.swapaxes(1, 3), 1, 2, 0.3, 0.75).swapaxes(1, 3),
        ),
        ("tensordot", (X, KERNEL), {"i": (2, 0, 2, 2, 1, 3)}, np.tensordot(X, KERNEL, [(0, 2), (1, 3)])),
        ("moments", (X,), {"i": (0, 2), "t": (1,)}, [f(X, (0, 2), keepdims=True) for f in (np.mean, np.var)]),
        ("unstack", (X,), {"i": (1,)}, X.swapaxes(0, 1)),
        ("slice", (X,), {"i": (1, 0, 1, 1, 2, -1)}, X[1:, :2, 1:]),
        ("slice", (A, [1, 1], [2, 2]), {}, A[1:, 1:3]),
        ("update_slice", (V, V[:1]), {"i": (2,)}, V[[0, 1, 0]]),
        ("strided_slice", (X,), {"i": (0, 1, 2, 0, 0, 0, 1, 0, 0, 1, 2)}, X[..., 1::2]),
        ("strided_slice", (A, [1, 2], [2, 0], [1, -1]), {"i": (2, 0, 0, 0, 1)}, A[1, :0:-1]),
        ("split_v", (A, [2, 2]), {"i": (1,)}, np.split(A, 2, 1)),
        ("cumsum", (X,), {"i": (0, 0, 0, 1)}, X.reshape(6, 4).cumsum(0).reshape(X.shape)),
        (
            "batchnorm",
            (X, A[None], B[None] ** 2),
            {"i": (0, 0, 1, 2), "t": (0.1,)},
            (X - A) / np.sqrt(B**2 + 0.1),
        ),
        ("cosine_distance_loss", (A, COLUMN, B), {"i": (0, 1)}, COLUMN * (1 - (A * B).sum(1, keepdims=True))),
        (
            "cosine_distance_loss",
            (3 * A, np.float64(2), A),
            {"i": (3, 0)},
            2 * (1 - 3 * (A * A).sum(0)).mean(),
        ),
        ("cosinedistance", (A, B), {"i": (1,)}, network_ref.cosine_distance(A, B)[:, 0]),
        ("log_poisson_loss", (A, COLUMN, COUNTS), {"i": (1,)}, (COLUMN * (np.exp(A) - COUNTS * A)).sum()),
        (
            "log_poisson_loss",
            (A, COLUMN, COUNTS),
            {"i": (0, 1)},
            COLUMN * (np.exp(A) - COUNTS * A + STIRLING),
        ),
        (
            "log_poisson",
            (A, COLUMN, COUNTS),
            {"i": (0, 1)},
            COLUMN * network_ref.log_poisson(COUNTS, A, True),
        ),
        (
            "mean_pairwssqerr_loss",
            (A, COLUMN, B),
            {"i": (0,)},
            COLUMN * (4 * (4 * (ERRORS**2).sum(1) - ERRORS.sum(1) ** 2) / 12)[:, None],
        ),
        (
            "mean_pairwise_squared_error",
            (A, COLUMN, B),
            {"i": (0,)},
            V**2 * network_ref.pairwise_squared_error(B, A),
        ),
        (
            "weighted_cross_entropy_with_logits",
            (PROBABILITIES, A, np.float64(3)),
            {},
            network_ref.weighted_cross_entropy(PROBABILITIES, A, 3),
        ),
        (
            "ctc_loss",
            ([[1], [2]], X, [1, 1], [1, 1]),
            {"i": (0,)},
            -special.log_softmax(X[:, 0], 1)[[0, 1], [1, 2]],
        ),
        ("rsub_scalar", (A,), {"t": (0.1,)}, 0.1 - A),
        ("rdiv_scalar", (A,), {"t": (2,)}, 2 / A),
        ("reversesubtract", (A, B), {}, B - A),
        ("reversedivide", (A, B), {}, B / A),
        ("fmod_scalar", ([-1, 4],), {"t": (3,)}, [-1, 1]),
        ("max_scalar", (A,), {"t": (0.5,)}, np.maximum(A, 0.5)),
        ("scalar_min", (A,), {"t": (0.5,)}, np.minimum(A, 0.5)),
        ("set_scalar", (V,), {"t": (0.1,)}, [0.1] * 3),
        ("Where", ([True, False], [[1, 2], [3, 4]], [[0, 0], [0, 0]]), {}, [[1, 2], [0, 0]]),
        ("Where", ([False, True],), {}, [[1]]),
        ("leakyreluderivative", ([-1.0, 0, 1],), {"t": (0.5,)}, [0.5, 1, 1]),
        ("range", (), {"i": (1, 8, 3)}, [1, 4, 7]),
        ("range", (), {"i": (1,), "stop": 2, "step": 0.5}, [1, 1.5]),
        ("eye", (), {"i": (2, 3, 1, 2)}, [np.eye(2, 3, 1)] * 2),
        ("tri", (), {"i": (3,)}, np.tri(3)),
        ("fill", (7,), {"i": (2, 1)}, [[7], [7]]),
        ("sparse_to_dense", ([[0, 1]], [5]), {"i": (1, 2)}, [[0, 5]]),
        ("bernoulli", (1.0,), {"i": (2,)}, [1, 1]),
        ("top_k", ([1, 5, 3],), {"i": (2,)}, [[5, 3], [1, 2]]),
        ("integers", (), {"i": (2,), "low": 3, "high": 4}, [3, 3]),
        ("instance_norm", (X, V), {"gain": None}, normalised(X, 2) + V[:, None]),
        ("index", (X,), {"i": (1,)}, X[1]),
        ("dynamic_stitch", ([1], [0], [5], [6]), {}, [6, 5]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_argument_orders(name, inputs, arguments, expected):
    result = run(name, *inputs, **arguments)
    assert np.shape(result) == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-10)


def test_attention_in_nd4js_layout():
    q, k, v, mask = *rng.normal(size=(3, 2, 3, 4)), np.array([[1, 1, 0, 1], [1, 0, 0, 0]])
    weights = special.softmax(np.where(mask[..., None], k.mT @ q, -np.inf), 1)
    out, found = run("dot_product_attention", q, k, v, mask, i=(0, 1))
    np.testing.assert_allclose(found, weights)
    np.testing.assert_allclose(out, v @ weights)


@pytest.mark.parametrize(
    ("data_format", "direction", "arranged"),
    [
        (0, 0, lambda x: x.swapaxes(0, 1)),
        (1, 1, lambda x: x),
        (2, 2, lambda x: x.mT),
        (1, 3, lambda x: x),
        (3, 4, lambda x: x.swapaxes(0, 1)),
    ],
)
def test_lstm_layer_in_nd4js_layout(data_format, direction, arranged):
    sides = (2,) * (direction > 1)
    w, r, c, peepholes = (rng.normal(size=(*sides, *shape)) for shape in [(4, 8), (2, 8), (2, 2), (6,)])
    options = {
        "direction": ["forward", "backward", "bidirectional"][min(direction, 2)],
        "merge": "sum" if direction == 2 else "concat",
        "cell_activation": "softplus",
    }
    sequence, _, last_c = network_ref.lstm_layer(X, w, r, None, None, c, [3, 2], peepholes, 0.9, **options)
    sequence = np.stack(np.split(arranged(sequence), 2, -1), 1) if direction == 4 else arranged(sequence)
    inputs, flags = (arranged(X), w, r, [3, 2], c, peepholes), map(bool, (0, 1, 0, 1, 1, 1, 0, 1))
    outputs = run("lstmLayer", *inputs, i=(data_format, direction, 2, 10, 0), t=(0.9,), b=list(flags))
    for output, expected in zip(outputs, (sequence, last_c), strict=True):
        np.testing.assert_allclose(output, expected, strict=True)


def test_nd4js_gru_cell_gives_its_gates():
    x, h, *weights = (rng.normal(size=shape) for shape in [(2, 1), (2, 3), (4, 6), (4, 3), 6, 3])
    reset, update, candidate, new_h = run("gruCell", x, h, *weights)
    np.testing.assert_allclose(
        np.hstack([reset, update]), special.expit(np.hstack([x, h]) @ weights[0] + weights[2])
    )
    np.testing.assert_allclose(new_h, network_ref.gru_cell(x, h, *weights))
    np.testing.assert_allclose(new_h, update * h + (1 - update) * candidate)


BY_FIELDS = {case.op: case for case in reversed(CASES) if look_up(case.op).layout.keywords}


@pytest.mark.slow
@pytest.mark.parametrize("case", BY_FIELDS.values(), ids=list(BY_FIELDS))
def test_the_catalogue_runs_by_name(case):
    """Attributes go in the lists as far as those can hold them, and the rest are keywords."""
    lists, others = {group: [] for group in "itbd"}, dict(case.attributes)
    for group, listed in lists.items():
        for argument in look_up(case.op).layout.groups[group]:
            value = others.get(argument.name)
            values = list(value) if argument.variadic and isinstance(value, tuple | list) else [value]
            kinds = {"i": (int,), "t": (int, float), "b": (bool,), "d": (str,)}[group]
            if values and all(type(item) in kinds for item in values):
                listed += values
                del others[argument.name]
            elif argument.name not in others:
                break
    arrays = [
        others.pop(name)
        for name in describe(case.op).in_arg_names
        if isinstance(others.get(name), np.ndarray)
    ]
    with OpContext() as ctx:
        ctx.set_args([*jax.tree.leaves(case.inputs), *arrays], *(lists[group] for group in "idtb"))
        execute(case.op, ctx, **others)
        outputs = ctx.get_output_arrays()
    assert describe(case.op).n_out in (len(outputs), -1)
    expected = jax.tree.leaves(case.reference(*case.inputs, **case.attributes))
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, wanted, rtol=1e-9 if output.dtype == float else 1e-5, atol=1e-7)


# (method, native name), where the name does not give the method's op.
OTHER_MEANINGS = {
    # Java's method runs the wrong op. The name gives what it gives in ND4J.
    ("iamax", "argmax"),
    ("iamin", "argmin"),
    ("floor_mod", "fmod_scalar"),
    ("scalar_floor_mod", "fmod_scalar"),
    # The kernel assigns by mask, so the name is left unknown.
    ("where_numpy", "where_np"),
    # The name is that of another op of ours.
    ("match_condition_count", "match_condition"),
    # The method's other overload.
    ("max", "maximum"),
    ("min", "minimum"),
}


@pytest.mark.skipif(not JAVA_OPS.exists(), reason="needs ../shared/reference/ops.tsv")
def test_every_method_answers_to_its_native_names(sd):
    missing, others = set(), set()
    with JAVA_OPS.open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            namespace = sd if row["namespace"] == "base" else getattr(sd, row["namespace"])
            if not (method := getattr(namespace, row["python_name"], None)):
                missing.add(row["python_name"])
                continue
            for name in row["native_op"].split(", "):
                if name == "where_np" or look_up(name).op_class.op_name != method.__name__:
                    others.add((row["python_name"], name))
    assert missing == {"create_view", "merge", "switch_op"}
    assert others == OTHER_MEANINGS


class Affine(DifferentialFunction):
    x: Operand
    offset: Operand | None = None
    factor: float = 1.0
    repeats: int = 1
    negate: bool = False

    def forward(self, x, offset):
        y = x * self.factor * self.repeats + (0 if offset is None else offset)
        return -y if self.negate else y, y.sum()


def test_a_custom_op_is_described_and_run_from_its_fields():
    d = describe("affine")
    assert (d.n_in, d.n_out, d.in_arg_names, d.out_arg_names) == (1, 2, ("x", "offset"), ("out", "out:1"))
    assert (d.t_arg_names, d.i_arg_names, d.b_arg_names) == (("factor",), ("repeats",), ("negate",))
    assert [out.tolist() for out in run("affine", [1.0], [1.0], t=(2,), i=(3,), b=(True,))] == [[-7], 7]
    assert "affine" in list_ops(custom=True)


def test_descriptors():
    for name in [*list_ops(), *LAYOUTS]:
        describe(name).validate()
    conv, concat, split = map(describe, ("conv2d", "concat", "split"))
    assert (conv.n_in, conv.n_out, conv.i_args, conv.t_args, conv.inplace_able) == (2, 1, 9, 0, False)
    assert conv.optional_arg_names == ("bias", "channels_last", "weights_format")
    assert json.loads(conv.to_json())["in_arg_names"] == ["x", "weights", "bias"]
    assert [d.is_variable_input_size() for d in (conv, concat)] == [False, True]
    assert [d.is_variable_output_size() for d in (conv, split)] == [False, True]
    assert (describe("reduce_sum").is_variable_int_argument_size(), conv.is_variable_t_argument_size()) == (
        True,
        False,
    )
    kinds = {
        "relu": "op",
        "elu": "configurable",
        "sum": "reduction",
        "add": "broadcastable",
        "lt": "broadcastable_bool",
        "add_scalar": "legacy",
        "conv2d": "custom",
        **dict.fromkeys(["euclidean", "moments", "first_index", "argmax"], "reduction"),
        **dict.fromkeys(["atan2", "shift_bits"], "broadcastable"),
        **dict.fromkeys(["is_non_decreasing", "is_strictly_increasing", "is_numeric_tensor"], "boolean"),
        **dict.fromkeys(["if_cond", "while_loop", "scan"], "logic"),
    }
    assert {name: describe(name).op_declaration_type for name in kinds} == kinds
    counts = {
        "svd": -1,
        "unique": -1,
        "dynamic_partition": -1,
        "list_diff": 2,
        "moments": 2,
        "segment_sum": 1,
    }
    assert {name: describe(name).n_out for name in counts} == counts


def test_an_op_runs_in_place_if_it_is_elementwise_and_keeps_the_dtype():
    able = ["relu", "add", "and", "bitwise_not", "dropout", "merge_add", "replace_where"]
    unable = ["lt", "is_nan", "cast", "where", "match_condition", "merge_max_index", "polygamma", "sum"]
    assert [name for name in [*able, *unable, "normalize_moments"] if describe(name).inplace_able] == able


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"n_in": 3}, "n_in is 3"),
        ({"t_args": -1}, "t_args"),
        ({"b_arg_names": ("x",)}, "twice"),
        ({"name": ""}, "no name"),
    ],
)
def test_an_inconsistent_descriptor(change, words):
    with pytest.raises(ArgumentError, match=words):
        dataclasses.replace(describe("conv2d"), **change).validate()


def test_foreign_names():
    assert (find_op("conv2d").onnx_name(), find_op("sum")(None).tensorflow_name()) == ("Conv", "Sum")
    assert set(FOREIGN_NAMES) <= set(list_ops())
    every_name = [*list_ops(), *(name for names in FOREIGN_NAMES.values() for name in names.native)]
    assert len(every_name) == len(set(every_name))
    for ask in (Affine.onnx_name, Affine.tensorflow_name, find_op("relu6").onnx_name):
        with pytest.raises(NoOpNameFoundError):
            ask()


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "error", "words"),
    [
        (
            "conv2d",
            (IMAGES, KERNEL),
            {"i": (3, 2)},
            ArgumentError,
            r"kernel_h, kernel_w, .*weights_format\?\), but was given 2",
        ),
        ("conv2d", (IMAGES, KERNEL), {"i": (2, 3, 1, 1, 0, 0, 1, 1, 0)}, ShapeError, "kernel is given"),
        ("sum", (A,), {"axis": 1}, ArgumentError, "cannot take axis="),
        ("softmax", (A,), {"i": (0,), "axis": 1}, ArgumentError, "no I arguments beside"),
        ("slice", (A,), {"i": (0, 0, 1)}, ArgumentError, "lists of one length"),
        ("slice", (A, [0, 0]), {}, ArgumentError, "needs begin, size"),
        ("tensordot", (A, B), {"i": (1, 0, 0)}, ArgumentError, "a count"),
        ("divide", ([1], [2]), {}, DTypeError, "truncates"),
        ("rdiv_scalar", ([2],), {"t": (1,)}, DTypeError, "truncates"),
        ("mul_scalar", ([2],), {"t": (0.5,)}, DTypeError, "convert 0.5"),
        ("mean_pairwssqerr_loss", (X, X, X), {"i": (0,)}, ShapeError, "matrices only"),
        (
            "lstmLayer",
            (X, A, B),
            {"i": (0, 0, 7, 0, 0), "t": (0,), "b": [False] * 7 + [True]},
            ArgumentError,
            "not 7",
        ),
        (
            "lstmLayer",
            (X, A, B),
            {"i": (0, 0, 2, 4, 0), "t": (0, 0.2), "b": [False] * 7 + [True]},
            ArgumentError,
            r"only be \[0.01\]",
        ),
        ("batchnorm", (X, V, V), {"i": (1, 0, 1), "t": (0,)}, ArgumentError, "flags ask for"),
        ("einsum", (A,), {}, ArgumentError, "needs equation="),
        ("add", (A,), {"y": B}, ArgumentError, "Set it as an input"),
        ("while_loop", (A,), {}, ArgumentError, "Use sd.while_loop"),
        ("where_np", (A,), {}, UnknownNameError, "where_np"),
        ("sum", (A, [0]), {"i": (1,)}, ArgumentError, "in the place of"),
        ("max", (A, B), {}, ArgumentError, "must be integers"),
        ("add", (A,), {}, ArgumentError, r"inputs \(x, y\)"),
        ("relu", (A,), {"t": (0,)}, ArgumentError, "no T arguments"),
        ("relu", (A,), {"i": (0.5,)}, DTypeError, "0.5"),
        ("rleu", (A,), {}, UnknownNameError, "Did you mean 'relu'"),
        ("matmul", (A, B), {}, ShapeError, r"float64\[3, 4\].*inner sizes"),
        ("gather", (V, [3]), {}, RangeError, "index 3"),
    ],
)
def test_mistakes(name, inputs, arguments, error, words):
    with pytest.raises(error, match=words):
        run(name, *inputs, **arguments)


def test_setting_getting_purging_and_closing(compilations):
    with OpContext() as ctx:
        ctx.set_args([A], [1], ["int32"], [2], [True])
        lists = ctx.get_i_arguments(), ctx.get_t_arguments(), ctx.get_b_arguments(), ctx.get_d_arguments()
        assert lists == ([1], [2.0], [True], [np.int32])
        assert (
            ctx.num_i_arguments()
            == ctx.num_t_arguments()
            == ctx.num_b_arguments()
            == ctx.num_d_arguments()
            == 1
        )
        ctx.set_args([A])
        for other in (A, B):
            ctx.set_input_array(1, other)
            execute("squaredsubtract", ctx)
            np.testing.assert_allclose(ctx.device_arrays().outputs[0], (A - other) ** 2)
        assert (ctx.num_input_arguments(), ctx.num_output_arguments(), len(compilations)) == (2, 1, 1)
        ctx.purge()
        assert ctx.get_input_arrays() == ctx.get_output_arrays() == []
    with pytest.raises(ArgumentError, match="closed"):
        execute("relu", ctx)


def test_the_callers_output_array_is_checked_and_filled():
    ctx, right, flat = OpContext(), np.zeros((3, 4)), np.zeros(12, "float32")
    ctx.set_input_arrays(A)
    ctx.set_output_arrays(right)
    execute("neg", ctx)
    assert ctx.get_output_array(0) is right
    np.testing.assert_array_equal(right, -A)
    ctx.set_output_array(0, flat)
    with pytest.raises(ShapeError, match="Output 0"):
        execute("neg", ctx)
    ctx.shape_function_override(True)
    execute("neg", ctx)
    np.testing.assert_array_equal(flat, -A.ravel().astype("float32"))


def test_in_place_donates_the_device_array():
    ctx, mine = OpContext(), jax.numpy.ones(100)
    ctx.set_input_arrays(mine, 2.0)
    ctx.mark_inplace(True)
    execute("mul", ctx)
    execute("mul", ctx)
    assert mine.is_deleted()
    assert ctx.get_output_array(0).tolist() == ctx.get_input_array(0).tolist() == [4] * 100
    with pytest.raises(ArgumentError, match="in place"):
        execute("lt", ctx)


def test_mode_rng_states_and_helpers():
    ctx = OpContext()
    ctx.set_args([np.ones(100)], t_args=[0.5])

    def drawn():
        execute("dropout", ctx)
        return ctx.get_output_array(0).tolist()

    assert drawn() == [1] * 100
    ctx.set_execution_mode("training")
    assert drawn() != drawn()
    ctx.set_rng_states(1, -2)
    fixed = drawn()
    assert (drawn(), ctx.get_rng_states(), set(fixed)) == (fixed, (1, -2), {0, 2})
    ctx.allow_helpers(False)
    plain = drawn()
    ctx.set_rng_states(1, 3)
    assert fixed != plain != drawn()
