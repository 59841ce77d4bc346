import csv
import dataclasses
import json
from pathlib import Path

import jax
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
from samediff.ops.layouts import layout_from_fields
from samediff.ops.native import look_up

JAVA_OPS = Path(__file__).parents[2] / "shared/reference/ops.tsv"
rng = np.random.default_rng(0)
X, IMAGES, KERNEL = rng.normal(size=(2, 3, 4)), rng.normal(size=(2, 3, 6, 7)), rng.normal(size=(3, 2, 3, 4))
A, B, V = X[0], X[1], X[0, :, 0]
PROBABILITIES = special.softmax(B, -1)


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


def follows_its_fields(name):
    return look_up(name).layout.groups == layout_from_fields(find_op(name)).groups


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [case for case in CASES if follows_its_fields(case.op)], ids=lambda case: case.op
)
def test_the_catalogue_runs_by_name(case):
    lists = {group: [] for group in "itbd"}
    others = dict(case.attributes)
    for group, arguments in lists.items():
        for argument in look_up(case.op).layout.groups[group]:
            values = np.ravel(
                others.get(argument.name, "none") if argument.name != "key" else "none"
            ).tolist()
            if group == "d" or not isinstance(values[0], str):
                arguments.extend(values if others.pop(argument.name, None) is not None else [])
    result = run(case.op, *jax.tree.leaves(case.inputs), **lists, **others)
    np.testing.assert_allclose(
        result, case.reference(*case.inputs, **case.attributes), rtol=1e-10, atol=1e-12
    )


@pytest.mark.skipif(not JAVA_OPS.exists(), reason="needs ../shared/reference/ops.tsv")
def test_every_method_answers_to_its_native_names(sd):
    found = 0
    with JAVA_OPS.open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            namespace = sd if row["namespace"] == "base" else getattr(sd, row["namespace"], None)
            if method := getattr(namespace, row["python_name"], None):
                found += 1
                assert method.__name__ in [
                    look_up(name).op_class.op_name for name in row["native_op"].split(", ")
                ]
    assert found > 100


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
    for name in list_ops():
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
    }
    assert {name: describe(name).op_declaration_type for name in kinds} == kinds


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
        ("softmax", (A,), {"i": (0,), "axis": 1}, ArgumentError, "cannot take axis="),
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
