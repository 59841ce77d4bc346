import numpy as np
import pytest

from samediff import GraphError, RangeError, SameDiff, ShapeError, TrainingConfig
from samediff.autograd import check_gradients, jacobian, per_example_gradients
from samediff.ops import OpContext, execute
from samediff.training import Sgd

X = np.random.default_rng(0).normal(size=(4, 3, 2))


@pytest.mark.parametrize(
    "select",
    [
        lambda x: x[x > 0],
        lambda x: x[x > 9],
        lambda x: x[x[:, 0, 0] > 0],
        lambda x: x[..., x[0] < 0.2],
        lambda x: x[1:, None, x[0, :, 0] > 0, -1],
        lambda x: x[:, [True, False, True]],
        lambda x: x[x[:, 0, 0] > 0][:, x[0] > 0],
    ],
)
def test_boolean_masks_are_numpys(sd, select):
    y = select(sd.placeholder("x", (None, 3, 2), "float64"))
    for x in (X, X[:2], -X):
        np.testing.assert_array_equal(y.eval({"x": x}), select(x), strict=True)


def test_what_a_mask_leaves_out_has_no_gradient_at_any_order(sd, tmp_path):
    x = sd.placeholder("x", (None,))
    y = sd.math.sqrt(x)[x > 0]
    outputs = [y, sd.grad(y, x), sd.grad(sd.grad(y, x), x), jacobian(y, x)]
    sd.save(tmp_path / "model")
    for model in (sd, SameDiff.load(tmp_path / "model")):
        found = model.output({"x": [-1, 0, 4]}, [output.name for output in outputs]).values()
        assert [each.tolist() for each in found] == [[2], [0, 0, 0.25], [0, 0, -1 / 32], [[0, 0, 0.25]]]
    assert check_gradients(sd, {"x": [-1, 1, 4]}, outputs=y, order=2).passed


def test_a_new_size_compiles_only_what_comes_after_it(sd, compilations):
    x = sd.placeholder("x", (3,))
    waves = sd.math.sin(x)
    y = waves[waves > 0].sum()
    for values in ([1, 1, -1], [-1, 2, 2], [1, -1, -1]):
        assert y.eval({"x": values}) == pytest.approx(np.sin(values).clip(0).sum())
    assert [" sine(" in each.as_text() for each in compilations] == [True, False, False]


def test_sizes_can_be_computed_from_shapes_data_and_weights(sd, compilations):
    ids, w = sd.placeholder("ids", (None,), "int32"), sd.var("w", 2.0)
    hot = sd.one_hot(ids, ids.max() + 1)
    assert hot.eval({"ids": [0, 2]}).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert (hot.eval({"ids": [2, 1]}).tolist(), len(compilations)) == ([[0, 0, 1], [0, 1, 0]], 2)
    distinct = sd.unique(ids)
    table = sd.ones((sd.shape(distinct)[0], w.cast_to(int)))
    assert table.eval({"ids": [5, 5, 1, 7]}).shape == (3, 2)
    w.value = 4
    assert table.eval({"ids": [5]}).shape == (1, 4)
    drawn = sd.range(sd.random.integers((), 1, 50))
    assert len({len(drawn.eval()) for _ in range(4)}) > 1


def test_repeat_by_a_variable(sd):
    x, counts = sd.placeholder("x", (None,)), sd.placeholder("counts", (None,), "int32")
    y = sd.repeat(x, counts, name="y")
    found = sd.output({"x": [1, 2, 3], "counts": [2, 0, 1]}, "y", sd.grad(y, x), sd.repeat(x, sd.size(x)))
    assert [each.tolist() for each in found.values()] == [[1, 1, 3], [2, 0, 1], [1, 1, 1, 2, 2, 2, 3, 3, 3]]


def test_segments_share_one_draw_and_store_only_if_all_succeed(sd):
    x, index, calls = (
        sd.placeholder("x", (64,)),
        sd.placeholder("index", (), "int32"),
        sd.constant("calls", 0),
    )
    dropped = sd.nn.dropout(x, rate=0.5).add_control_dependency(sd.assign(calls, calls + 1))
    kept = dropped[dropped > 0]
    feeds = {"x": np.ones(64), "index": 64}
    values, grad = sd.output(feeds, dropped, sd.grad(kept, x), training=True).values()
    np.testing.assert_array_equal(values, grad)
    with pytest.raises(RangeError, match="index 64"):
        kept[index].eval(feeds)
    assert calls.value == 1


def test_fit_finds_the_sizes_anew_at_each_step(sd):
    x, w = sd.placeholder("x", (None,)), sd.var("w", 0.0)
    errors = x - w
    sd.set_loss_variables((errors[errors > 1] ** 2).sum() + sd.segment_sum(x, (x > 2).cast_to(int)).sum() * 0)
    sd.set_training_config(TrainingConfig(Sgd(0.1)))
    data, expected, losses = np.array([3, 1.5, 4, 2.5, 0.5]), 0, []
    for _ in range(3):
        losses.append(0)
        for batch in np.split(data, [2, 4]):
            large = (batch - expected)[batch - expected > 1]
            losses[-1] += (large**2).sum()
            expected += 0.2 * large.sum()
    history = sd.fit({"x": data}, epochs=3, batch_size=2, shuffle=False, progress=False)
    assert (w.value, history.steps) == (pytest.approx(expected), 9)


def test_the_mean_loss_of_selected_examples_does_not_depend_on_batching(sd):
    x, w = sd.placeholder("x", (None,)), sd.var("w", 1.0)
    sd.loss.mean_squared_error(sd.zeros_like(x[x > 0]), (x * w)[x > 0])
    sd.set_training_config(TrainingConfig(Sgd(0.0)))
    assert sd.fit({"x": [1, 1, -5, 4, -1, -1]}, batch_size=2, shuffle=False, progress=False).loss == [6]


def test_a_branch_can_use_a_mask_from_outside(sd):
    x = sd.placeholder("x", (None,))
    positive = x[x > 0]
    y = sd.if_cond(sd.size(positive) > 0, lambda: positive.mean() + sd.unique(x).sum(), lambda: 0.0)
    assert (y.eval({"x": [-1, 2, 4, 4]}), y.eval({"x": [-1]})) == (pytest.approx(10 / 3 + 5), 0)


def test_they_run_by_name():
    with OpContext() as ctx:
        ctx.set_input_arrays(np.array([3, 1, 4, 1]), np.array([4]))
        execute("list_diff", ctx)
        assert [each.tolist() for each in ctx.get_output_arrays()] == [[3, 1, 1], [0, 1, 3]]


def test_overloads(sd):
    x = sd.constant("x", [[0, 3], [2, 0]])
    results = (
        sd.where(x > 0),
        sd.max(x, x.T),
        sd.min(x, x.T),
        sd.max(x, 0),
        sd.boolean_mask(x, [False, True], -1),
    )
    expected = [[[0, 1], [1, 0]], [[0, 3], [3, 0]], [[0, 2], [2, 0]], [2, 3], [[3], [0]]]
    assert [result.eval().tolist() for result in results] == expected


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda sd, x: x[[True, False]].eval({"x": [1, 2, 3]}), ShapeError, r"\[2\], but must match.*\[3\]"),
        (lambda sd, x: x[x.sum() > 0], ShapeError, "sd.if_cond"),
        (lambda sd, x: sd.dynamic_partition(x, [0, 2], 2)[0].eval({"x": [1, 2]}), RangeError, "partition 2"),
        (lambda sd, x: sd.segment_sum(x, [0, -1]).eval({"x": [1, 2]}), RangeError, "id -1"),
        (lambda sd, x: sd.repeat(x, x.cast_to(int)).eval({"x": [-1]}), RangeError, "-1 times"),
        (lambda sd, x: sd.image.non_max_suppression(x, x), ShapeError, r"\[count, 4\]"),
        (lambda sd, x: sd.to_jax(x, x[x > 0]), GraphError, "data decides"),
        (lambda sd, x: per_example_gradients(x[x > 0], x), GraphError, "data decides"),
        (lambda sd, x: sd.scan(lambda s, _: (s, s[s > 0]), x, length=2), GraphError, "Compute it outside"),
    ],
)
def test_mistakes_are_explained(sd, call, error, message):
    with pytest.raises(error, match=f"(?s){message}"):
        call(sd, sd.placeholder("x", (None,)))
