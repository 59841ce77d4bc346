import numpy as np
import pytest

from samediff import (
    ArgumentError,
    DTypeError,
    FeedError,
    GraphError,
    Pattern,
    RangeError,
    SameDiff,
    SameDiffWarning,
    ShapeError,
    TrainingConfig,
    UnknownNameError,
)
from samediff.training import Adam

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
AFFINE = Pattern("add", Pattern("matmul"))


@pytest.fixture
def model(sd):
    x, y = sd.placeholder("x", (None, 3)), sd.placeholder("y", (None, 2))
    w, b = sd.var("w", shape=(3, 4), init="normal"), sd.var("b", shape=(4,), init="normal")
    hidden = sd.nn.relu(sd.math.add(x @ w, b, name="affine"), name="hidden")
    sd.set_loss_variables(sd.loss.mean_squared_error(y, sd.layers.dense(hidden, 2, name="head"), name="loss"))
    return sd


def affine(model, x=X):
    return x @ model["w"].value + model["b"].value


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        (AFFINE, ["affine"]),
        (Pattern("add", None, Pattern()), []),
        (Pattern(("relu", "linear")), ["hidden", "head"]),
        (Pattern(name="h.*d"), ["head"]),
        (Pattern(None, Pattern(None, AFFINE)), ["head"]),
        (Pattern(where=lambda op: "w" in op.inputs_to_op), ["matmul"]),
    ],
)
def test_find(model, pattern, names):
    assert [match.output.name for match in model.find(pattern)] == names


def test_replace_keeps_names_values_and_the_original(model):
    (match,) = model.find(AFFINE)
    assert ([op.name for op in match.ops], [v.name for v in match.inputs]) == (["affine", "matmul"], [*"xwb"])
    fused = model.replace(AFFINE, lambda sd, match: sd.nn.linear(*match.inputs))
    assert list(fused.ops) == ["affine", "hidden", "head", "loss"]
    assert (fused.ops["affine"].op.op_name, model.ops["affine"].op.op_name) == ("linear", "add")
    assert [loss.name for loss in fused.loss_variables] == ["loss"]
    np.testing.assert_allclose(fused["affine"].eval({"x": X}), affine(model), rtol=1e-5)


def test_a_replacement_may_wrap_remove_or_keep_its_match(model):
    for build, expected in [
        (lambda sd, match: match.output * 2, 2 * np.maximum(affine(model), 0)),
        (lambda sd, match: match.inputs[0], affine(model)),
        (lambda sd, match: None, np.maximum(affine(model), 0)),
    ]:
        changed = model.replace(Pattern("relu"), build)
        hidden, head, _ = changed.output({"x": X}, "hidden", "head", "affine").values()
        np.testing.assert_allclose(hidden, expected, atol=1e-5)
        np.testing.assert_allclose(head, expected @ model["head/weights"].value, atol=1e-5)


def test_overlapping_matches_and_shared_inner_ops(sd):
    x = sd.placeholder("x", ())
    inner = sd.math.neg(x, name="inner")
    sd.math.add(sd.math.neg(sd.math.neg(inner)), inner * 10, name="y")
    simpler = sd.replace(Pattern("neg", Pattern("neg")), lambda sd, match: match.inputs[0])
    assert simpler["y"].eval({"x": 1}) == -11


def test_replace_drops_unused_weights_and_keeps_the_training_state(model):
    data = {"x": X, "y": X[:, :2]}
    model.set_training_config(TrainingConfig(Adam(0.1)))
    model.fit(data, progress=False)
    same = model.replace(AFFINE, lambda sd, match: sd.nn.linear(*match.inputs))
    for each in (model, same):
        each.fit(data, progress=False)
    np.testing.assert_allclose(same["w"].value, model["w"].value, rtol=1e-4)
    new = model.replace(Pattern(name="head"), lambda sd, m: sd.layers.dense(m.inputs[0], 2, name="new"))
    assert [variable.name for variable in new.trainable_variables] == ["w", "b", "new/weights", "new/bias"]


def test_control_dependencies_survive(model):
    model["matmul"].add_control_dependency(model.assert_that(model["x"] < 50, name="check"))
    outer = SameDiff()
    for head in (
        model.replace(AFFINE, lambda sd, match: sd.nn.linear(*match.inputs))["head"],
        model.subgraph("head")["head"],
        outer.include(model, {"x": outer.placeholder("x", (None, 3))}, "head", scope="base"),
    ):
        with pytest.raises(RangeError, match="check"):
            head.eval({"x": X + 100})


def test_subgraph_cuts_at_both_ends(model):
    bottom, top = model.subgraph("hidden"), model.subgraph("loss", inputs="hidden")
    assert list(bottom) == ["x", "w", "b", "matmul", "affine", "hidden"]
    assert (top["hidden"].variable_type, "w" in top, top.loss_variables[0].name) == (
        "placeholder",
        False,
        "loss",
    )
    np.testing.assert_allclose(
        top["head"].eval(bottom.output({"x": X}, "hidden")), model["head"].eval({"x": X}), rtol=1e-5
    )
    bottom["b"].value = np.zeros(4)
    assert model["b"].value.all()


def test_transfer_learning(model, tmp_path):
    sd = SameDiff(seed=1)
    x, y = sd.placeholder("input", (None, 3)), sd.placeholder("target", (None, 1))
    features = sd.include(model, {"x": x * 2}, "hidden", scope="base", trainable=False)
    sd.loss.mean_squared_error(y, sd.layers.dense(features, 1, name="head"))
    assert [variable.name for variable in sd.trainable_variables] == ["head/weights", "head/bias"]
    sd.set_training_config(TrainingConfig(Adam(0.05)))
    expected = np.maximum(affine(model, 2 * X), 0)
    history = sd.fit({"input": X, "target": expected[:, :1]}, epochs=200, progress=False)
    assert history.loss[-1] < history.loss[0] / 100
    sd.save(tmp_path / "model")
    np.testing.assert_allclose(
        SameDiff.load(tmp_path / "model")["base/hidden"].eval({"input": X}), expected, atol=1e-5
    )


def test_each_included_copy_draws_for_itself(sd):
    inner = SameDiff()
    inner.nn.dropout(inner.placeholder("x", (None,)), rate=0.5, name="y")
    first, second = (sd.include(inner, {"x": np.ones(64)}, ["y"], scope=scope)[0] for scope in "ab")
    assert first.shape == (64,)
    assert not np.array_equal(*sd.output({}, first, second, training=True).values())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: Pattern("rellu"), UnknownNameError, "Did you mean 'relu'"),
        (lambda m: Pattern(lambda op: True), ArgumentError, "where="),
        (lambda m: m.find("relu"), ArgumentError, "Pattern"),
        (lambda m: m.replace(Pattern("tanh"), print), SameDiffWarning, "Nothing fits"),
        (lambda m: m.replace(AFFINE, lambda sd, match: match.inputs), DTypeError, "replaced by 1"),
        (lambda m: m.replace(AFFINE, lambda sd, match: match.inputs[0]), ShapeError, "'head'"),
        (lambda m: m.replace(AFFINE, lambda sd, match: m["x"]), GraphError, "another graph"),
        (lambda m: m.subgraph("hidden", inputs="head"), GraphError, "do not use it"),
        (lambda m: m.include(m.dup(), {"x": m["y"]}, "head", scope="s"), ShapeError, "does not fit 'x'"),
        (lambda m: m.include(m.dup(), {"y": m["y"]}, "head", scope="s"), FeedError, "do not use 'y'"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(model, call, error, message):
    before = list(model)
    with pytest.raises(error, match=message):
        call(model)
    assert list(model) == before


def test_replace_can_call_a_function_and_says_what_it_cannot_reach(sd):
    x = sd.placeholder("x", ())
    sd.define_function("double", lambda v: v + v, x)
    sd.math.exp(x, name="y")
    assert (
        sd.replace(Pattern("exp"), lambda new, m: new.functions["double"](*m.inputs))["y"].eval({"x": 3}) == 6
    )
    with pytest.raises(SameDiffWarning, match="fits the pattern, but stays"):
        sd.replace(Pattern("add"), lambda new, match: match.inputs[0])
