import numpy as np
import pytest
from scipy.optimize import rosen_hess
from test_custom_ops import Swish

from samediff import GraphError, RangeError, SameDiff, ShapeError
from samediff.autograd import check_gradients, hessian, hvp, jacobian, per_example_gradients

rng = np.random.default_rng(0)


def test_a_jacobian_at_every_batch_size_and_after_loading(sd, tmp_path):
    x, weights = sd.placeholder("x", (None, 3), "float64"), rng.normal(size=(3, 2))
    assert jacobian(sd.math.tanh(x @ weights), x, name="j").shape == (None, 2, None, 3)
    sd.save(tmp_path / "model")
    for graph, size in [(sd, 1), (SameDiff.load(tmp_path / "model"), 4)]:
        array = rng.normal(size=(size, 3))
        expected = np.einsum("nm,no,io->nomi", np.eye(size), 1 - np.tanh(array @ weights) ** 2, weights)
        np.testing.assert_allclose(graph["j"].eval({"x": array}), expected, atol=1e-12)


def test_trivial_jacobians(sd):
    x = sd.var("x", [1.0, 2.0])
    assert jacobian(x, x).eval().tolist() == [[1, 0], [0, 1]]
    assert jacobian(sd.constant("c", [1.0] * 3), x).eval().tolist() == [[0, 0]] * 3
    assert hessian(x.sum(), x).eval().tolist() == [[0, 0]] * 2


def test_the_hessian_of_rosenbrocks_function(sd):
    point, vector = rng.normal(size=(2, 4))
    x = sd.placeholder("x", (None,), "float64")
    y = 100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2
    np.testing.assert_allclose(hessian(y, x).eval({x: point}), rosen_hess(point), atol=1e-10)
    np.testing.assert_allclose(hvp(y, x, vector).eval({x: point}), rosen_hess(point) @ vector)
    with pytest.raises(ShapeError, match="same shape"):
        hvp(y, x, [1.0]).eval({x: point})


def test_all_of_them_honour_a_written_rule(sd):
    """The rule of `Swish` gives x ** 2, though its forward pass is linear."""
    x, w = sd.placeholder("x", (None,)), sd.var("w", 1.0)
    y = sd.apply(Swish(x * w))
    each = per_example_gradients(y, w)
    results = [
        jacobian(y, x),
        hessian(y, x),
        hvp(y, x, [1, 10]),
        each,
        sd.grad(each, w),
        sd.grad(jacobian(y, x), x),
    ]
    assert [value.tolist() for value in sd.output({x: [2, 3]}, results).values()] == [
        [[4, 0], [0, 9]],
        [[4, 0], [0, 6]],
        [4, 60],
        [8, 27],
        70,
        [4, 6],
    ]


def test_dead_branches_and_draws_carry_over(sd):
    x = sd.var("x", [-1.0, 4.0])
    y = sd.where(x > 0, sd.math.sqrt(x), 0)
    assert hessian(y, x).eval().tolist() == [[0, 0], [0, -1 / 32]]
    assert sd.grad(jacobian(y, x), x).eval().tolist() == [0, -1 / 32]
    ones = sd.var("ones", np.ones(20, "float32"))
    dropped = sd.nn.dropout(ones, rate=0.5)
    out, matrix = sd.output({}, dropped, jacobian(dropped, ones), training=True).values()
    np.testing.assert_array_equal(matrix, np.diag(out))


@pytest.mark.slow
def test_per_example_gradients_are_those_of_batches_of_one(sd):
    x, y = sd.placeholder("x", (None, 1, 5, 5)), sd.placeholder("y", (None,), "int32")
    hidden = sd.cnn.max_pooling2d(sd.layers.conv2d(x, 2, 2, activation="relu", name="conv"), 2)
    loss = sd.loss.sparse_softmax_cross_entropy(y, sd.layers.dense(hidden.reshape(sd.shape(x)[0], 8), 3))
    each = per_example_gradients(loss, sd["conv/weights"])
    images, labels = rng.normal(size=(3, 1, 5, 5)), np.array([0, 2, 1])
    singles = [sd.calculate_gradients({x: images[[n]], y: labels[[n]]})["conv/weights"] for n in range(3)]
    assert each.shape == (None, 2, 2, 1, 2)
    np.testing.assert_allclose(each.eval({x: images, y: labels}), singles, atol=1e-6)
    assert check_gradients(sd, {x: images, y: labels}, "conv/weights", outputs=each).passed
    with pytest.raises(RangeError, match="label 3"):
        each.eval({x: images, y: [0, 3, 1]})
    with pytest.raises(GraphError, match="examples"):
        per_example_gradients(sd["conv/bias"].sum(), sd["conv/bias"])


def test_each_example_draws_for_itself(sd):
    x, w = sd.placeholder("x", (None, 40)), sd.var("w", np.ones(40, "float32"))
    each = per_example_gradients(sd.nn.dropout(x * w, rate=0.5) ** 2, w)
    first, second = each.eval({x: np.ones((2, 40))}, training=True)
    assert set(first) == {0, 8}
    assert first.tolist() != second.tolist()


def test_straight_through(sd):
    x = sd.var("x", [0.3, -2.0])
    y = sd.straight_through(sd.math.sign(x), sd.nn.hard_tanh(x))
    assert (y.eval().tolist(), sd.grad(y, x).eval().tolist()) == ([1, -1], [1, 0])
