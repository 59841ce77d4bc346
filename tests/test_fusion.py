"""Grid and meta ops, and `sd.fuse`."""

import dataclasses
import re

import jax
import numpy as np
import pytest

from samediff import ArgumentError, GraphError, RangeError, SameDiff, ShapeError, TrainingConfig
from samediff.autograd import check_gradients, jacobian, per_example_gradients
from samediff.ops import (
    DifferentialFunction,
    FreeGridOp,
    GridOp,
    GridPointers,
    InvertedPredicateMetaOp,
    MetaOp,
    NoOpNameFoundError,
    OpContext,
    OpDescriptor,
    Operand,
    OutputOf,
    PostulateMetaOp,
    PredicateMetaOp,
    ReduceMetaOp,
    execute,
    find_op,
)
from samediff.training import Sgd

Add, Sub, Mul, Exp, Tanh, Sum = map(find_op, ("add", "sub", "mul", "exp", "tanh", "sum"))
X = np.array([[0.5, -1, 2], [0, 1.5, -0.25]], "float32")
F32 = np.dtype("float32")


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def run(grid, *inputs):
    with OpContext() as ctx:
        ctx.set_input_arrays(*inputs)
        execute(grid, ctx)
        return ctx.get_output_arrays()


@pytest.mark.parametrize(
    "members",
    [
        lambda: [first := Mul(None, 2.0), Sum(first, 1)],
        lambda: [Sum(Mul(None, 2.0), 1)],
        lambda: [Mul(None, 2.0), OpDescriptor(Sum(None), 1)],
        lambda: [Mul(None, 2.0), GridPointers("sum", dimensions=(1,))],
        lambda: GridOp(Mul(None, 2.0), Sum(None, 1)).grid_descriptor.pointers,
    ],
)
def test_each_way_to_build_a_grid(sd, members):
    grid = ReduceMetaOp(*members())
    close(run(grid, X)[0], 2 * X.sum(1))
    close(sd.apply(grid.on(sd.constant("x", X), name="y")).eval(), 2 * X.sum(1))
    assert [(name, type(op.op)) for name, op in sd.ops.items()] == [("y", ReduceMetaOp)]


def test_wiring(sd):
    close(run(GridOp(Exp(X), Sub(1.0, None), Mul(None, None)), X)[0], (1 - np.exp(X)) * X)
    close(run(FreeGridOp(Exp(None), Tanh(None)), X, -X), [np.exp(X), np.tanh(-X)])
    halves = find_op("split")(X, 2)
    close(run(GridOp(halves, Sub(OutputOf(halves, 1), halves)))[0], X[1:] - X[:1])
    x = sd.placeholder("x", (None, 3))
    close(run(sd.fuse(sd.math.exp(x) * x, inputs=x), X)[0], np.exp(X) * X)
    with pytest.raises(ArgumentError, match=r"grid\.on"):
        sd.apply(GridOp(Exp(x), Mul(None, None)))
    assert len(sd.ops) == 1
    close(run(sd.fuse(sd.reshape(x.reshape(-1) * 2, sd.shape(x) * 1), inputs=x), X)[0], 2 * X)


def test_descriptors(sd):
    first = Add(sd.placeholder("x", (None, 3)), 1, name="shifted")
    meta = PostulateMetaOp(first, OpDescriptor(Sum(None), [1]))
    assert meta.first_op is first
    assert (meta.second_op.axis, meta.second_op_descriptor.dimensions) == (1, (1,))
    descriptor = meta.grid_descriptor
    assert (descriptor.depth, descriptor.op_names) == (2, ("shifted", "sum"))
    assert descriptor.pointers == (
        GridPointers("add", "elementwise", (F32, F32), ((None, 3), ()), (F32,), ((None, 3),)),
        GridPointers("sum", "reduction", (F32,), ((None, 3),), (F32,), ((None,),), (1,)),
    )
    for ask in (meta.onnx_name, GridOp.tensorflow_name):
        with pytest.raises(NoOpNameFoundError):
            ask()


def test_setters(sd):
    meta = PostulateMetaOp(Exp(None), Sum(None, keepdims=True))
    close(run(meta, X)[0], np.exp(X).sum(keepdims=True))
    meta.set_first_pointers(GridPointers("tanh", input_dtypes=(F32,), input_shapes=((None, 3),)))
    meta.set_second_pointers(dataclasses.replace(meta.grid_descriptor.pointers[1], dimensions=(0,)))
    close(run(meta, X)[0], np.tanh(X).sum(0, keepdims=True))
    with pytest.raises(ShapeError, match="pointers of tanh"):
        run(meta, X.T)
    with pytest.raises(ArgumentError, match="then a reduction"):
        meta.set_second_pointers(GridPointers("exp"))
    applied = meta.on(sd.constant("x", X))
    sd.apply(applied)
    with pytest.raises(GraphError, match="in a graph"):
        applied.set_first_pointers(GridPointers("exp"))


@pytest.mark.parametrize(
    ("kind", "ops", "message"),
    [
        (PredicateMetaOp, [Exp(X), Sum(None)], "two elementwise ops.*Use PostulateMetaOp"),
        (InvertedPredicateMetaOp, [Sum(X), Exp(None)], "two elementwise ops.*Use GridOp"),
        (PostulateMetaOp, [Exp(X), Exp(None)], "then a reduction.*Use PredicateMetaOp"),
        (ReduceMetaOp, [Exp(X), Sum(None)], "with dimensions"),
        (MetaOp, [Exp(X), Exp(X)], "as an operand.*Use FreeGridOp"),
        (MetaOp, [Exp(X)], "two ops"),
        (FreeGridOp, [Exp(Exp(X))], "each other's results"),
        (GridOp, [], "at least one"),
        (GridOp, [GridOp(Exp(X))], "cannot hold another"),
        (GridOp, [GridPointers("reshape")], "Pass the op itself"),
    ],
)
def test_a_grid_refuses_what_is_not_of_its_kind(kind, ops, message):
    with pytest.raises(ArgumentError, match=message):
        kind(*ops)


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (lambda x: [a := x * 2, a * x], PredicateMetaOp),
        (lambda x: [a := x * x, a + 1], InvertedPredicateMetaOp),
        (lambda x: [a := x * x, a.sum()], PostulateMetaOp),
        (lambda x: [a := x * 2, a.max(1)], ReduceMetaOp),
        (lambda x: [x * 2, x.sum()], FreeGridOp),
        (lambda x: [a := x.sum(), a * 2], GridOp),
    ],
)
def test_fuse_picks_the_kind_and_copies_keep_it(sd, build, kind, tmp_path):
    variables = build(sd.var("x", X))
    before, names = sd.output({}, variables), list(sd)
    op = sd.fuse(*variables)
    assert (type(op), [each.op for each in sd.ops.values()], list(sd)) == (kind, [op], names)
    sd.save(tmp_path / "model")
    for model in (sd, sd.dup(), SameDiff.load(tmp_path / "model")):
        (record,) = model.ops.values()
        assert (type(record.op), record.op.grid_descriptor) == (kind, op.grid_descriptor)
        np.testing.assert_equal(model.output({}, *before), before)


def test_which_ops_are_fused(sd):
    x = sd.placeholder("x", (3,))
    a = sd.math.exp(x, name="a")
    with sd.name_scope("block"):
        c = sd.math.tanh(sd.math.sin(a, name="b"), name="c")
    e = sd.math.cos(sd.math.abs(c, name="d"), name="e")
    assert sd.dup().fuse("a", "block/c").grid_descriptor.op_names == ("a", "block/b", "block/c")
    assert sd.fuse("block").grid_descriptor.op_names == ("block/b", "block/c")
    assert sd.fuse(e, inputs=c).grid_descriptor.op_names == ("d", "e")
    assert list(sd.ops) == ["a", "block/c", "e"]
    assert (sd.ops["e"].inputs_to_op, sd.ops["e"].outputs_of_op) == (["block/c"], ["e", "d"])
    twice = SameDiff()
    for scope in "pq":
        twice.include(sd, {"x": X[0]}, "e", scope=scope)
    assert sum(isinstance(op.op, GridOp) for op in twice.ops.values()) == 4
    assert sd.fuse(a, e).grid_descriptor.depth == 5
    with pytest.raises(GraphError, match="inputs='x'"):
        sd.fuse(x, e)
    with pytest.raises(GraphError, match="cannot start at"):
        sd.fuse(a, inputs=e)
    with pytest.raises(ArgumentError, match="data decides a size"):
        sd.fuse(jax.tree.leaves(sd.unique(e))[0], inputs=e)


class Steep(DifferentialFunction):
    x: Operand

    def forward(self, x):
        return x

    def gradient(self, grad, out, x):
        return grad * x * 3


def _after_a_store(sd, x):
    count = sd.constant("count", 1.0)
    return (x * count).add_control_dependency(sd.assign(count, count + 1)) ** 2


MODELS = {
    "dropout": lambda sd, x: sd.math.tanh(sd.nn.dropout(x * x, rate=0.5)),
    "batch norm": lambda sd, x: sd.layers.batch_norm(x * x) ** 3,
    "store": _after_a_store,
    "static": lambda sd, x: sd.math.exp(sd.reshape(x.reshape(-1) * 2, sd.shape(x))),
    "dtypes": lambda sd, x: (sd.math.exp(x.cast_to("float64")).cast_to("bfloat16") ** 2).cast_to("float32"),
    "own rule": lambda sd, x: sd.apply(Steep(x * x)) * x,
    "rewrite": lambda sd, x: sd.math.log(sd.nn.softmax(x * 500)) / 500,
    "where": lambda sd, x: sd.where(x > 0, sd.math.sqrt(x) * 2, x * x),
    "loop": lambda sd, x: sd.scan(lambda s, row: (sd.math.tanh(s * row), s * s), x[0], x)[1],
}


@pytest.mark.parametrize("model", MODELS)
def test_fusing_changes_no_result(sd, model):
    x = sd.var("x", X)
    y = MODELS[model](sd, x).rename("y")
    fused = sd.dup()
    fused.fuse([op.name for op in sd.ops.values()][: -1 if model in ("where", "rewrite") else None])
    results = []
    for each in (sd, fused):
        first = each.grad(y.name, "x", name="first")
        each.grad(first * first, "x", name="second")
        found = each.output({}, "y", "first", "second", training=True)
        results.append([*found.values(), *(v.value for v in each.variables.values() if v.node.writers)])
    for expected, found in zip(*results, strict=True):
        assert np.isfinite(found).all()
        close(found, expected)


@pytest.mark.slow
def test_a_fused_op_inside_a_loop(sd):
    def body(state, row):
        new = sd.math.tanh(state * row) * row
        sd.fuse(new, inputs=row)
        return new, new

    x = sd.var("x", X)
    y = sd.scan(body, x[0], x)[1]
    assert check_gradients(sd, outputs=y, order=2).passed
    close(jacobian(y, x).eval().sum((0, 1)), sd.grad(y, x).eval())


def test_effects_happen_once_and_the_implicit_loss_stays(sd, capsys):
    w = sd.var("w", X)
    loss = sd.loss.l2_loss(sd.apply(find_op("print")(w * 2, "seen")))
    sd.fuse(loss, inputs=w)
    close(sd.calculate_gradients({})["w"], 4 * X)
    jax.effects_barrier()
    assert capsys.readouterr().out.count("seen") == 1


def test_each_op_draws_for_itself_in_a_context():
    with OpContext() as ctx:
        ctx.set_execution_mode("training")
        execute(FreeGridOp([find_op("dropout")(np.ones(64), rate=0.5) for _ in range(2)]), ctx)
        assert (ctx.get_output_array(0) != ctx.get_output_array(1)).any()


def test_a_failed_check_names_the_inner_op(sd):
    index = sd.placeholder("index", (), "int32")
    sd.fuse(sd.gather(sd.var("x", X) * 2, index, name="picked").sum().rename("y"), inputs="x")
    with pytest.raises(RangeError, match=r"(?s)gather 'picked'.*sd\.gather"):
        sd["y"].eval({"index": 5})


def test_checks_and_vectorised_gradients(sd):
    x, w = sd.placeholder("x", (None, 3)), sd.var("w", X[0])
    y = sd.apply(GridOp(Mul(x, w), Tanh(None), Sum(None, 1)))
    assert check_gradients(sd, {"x": X}, outputs=y, order=2).passed
    expected = X / np.cosh(X * X[0]) ** 2
    close(jacobian(y, w).eval({"x": X}), expected)
    close(per_example_gradients(y, w).eval({"x": X}), expected)
    fn, params = sd.to_jax([x], [y])
    close(jax.grad(lambda params: fn(params, X)[0].sum())(params)["w"], expected.sum(0))


def test_an_elementwise_chain_is_one_kernel(sd, compilations):
    x = sd.placeholder("x", (64, 64))
    y = sd.math.tanh(sd.math.exp(x * 2) + x) - 1
    sd.fuse(y, inputs=x)
    y.eval({"x": np.ones((64, 64))})
    entry = compilations[-1].as_text().partition("ENTRY")[2]
    steps = re.findall(r" ([a-z-]+)\(%?[\w.]*[,)]", entry)
    assert [step for step in steps if step not in ("parameter", "tuple")] == ["fusion"]


@pytest.mark.slow
def test_fusing_blocks_lowers_the_memory_of_training(sd, compilations):
    h = sd.placeholder("x", (None, 16))
    for block in range(8):
        with sd.name_scope(f"block{block}"):
            h = h + sd.layers.dense(sd.layers.dense(h, 128, activation="tanh"), 16)
    loss = sd.loss.mean_squared_error(labels=sd.placeholder("y", (None, 16)), predictions=h)
    sd.set_training_config(TrainingConfig(updater=Sgd(0.01)))
    fused = sd.dup()
    for block in range(8):
        fused.fuse(f"block{block}", *[loss.name] * (block == 7))
    data = dict(zip("xy", np.random.default_rng(0).normal(size=(2, 1024, 16)), strict=True))
    losses, sizes = [], []
    for model in (sd, fused):
        compilations.clear()
        losses.append(model.fit(data, epochs=2, batch_size=1024, progress=False).loss)
        sizes.append(max(each.memory_analysis().temp_size_in_bytes for each in compilations))
    close(*losses)
    assert sizes[1] < sizes[0] / 2
