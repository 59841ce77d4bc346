import numpy as np
import pytest
import references as ref
from scipy import special, stats

from samediff import SameDiff, ShapeError
from samediff.compiler.rewrites import rewritten
from samediff.graph.walk import ancestors

rng = np.random.default_rng(0)


def test_layers_make_variables_and_apply_ops(sd):
    ids = rng.integers(5, size=(2, 3, 4))
    with sd.name_scope("net"):
        x = sd.layers.embedding(sd.placeholder("ids", (None, 3, 4), "int32"), 5, 6, name="embed")
        x = sd.layers.conv2d(x, 7, (2, 3), data_format="NHWC", activation=sd.math.sin, name="conv")
        x = sd.layers.dense(sd.layers.layer_norm(x), 2, activation="softmax", bias=False)
    assert x.name == "net/dense"
    for variable in sd.trainable_variables:
        variable.value = rng.normal(size=variable.shape)
    table, kernel, offset, gain, bias, weights = (variable.value for variable in sd.trainable_variables)
    hidden = ref.layer_norm(np.sin(ref.conv2d(table[ids], kernel, offset, data_format="NHWC")), gain, bias)
    np.testing.assert_allclose(x.eval({"net/ids": ids}), special.softmax(hidden @ weights, -1), atol=1e-4)


def test_a_layer_needs_its_input_size(sd):
    with pytest.raises(ShapeError, match="known size on axis -1"):
        sd.layers.dense(sd.placeholder("x", (3, None)), 2)


def test_the_call_decides_what_batch_norm_uses(sd):
    y = sd.layers.batch_norm(sd.placeholder("x", (None, 1)), name="norm")
    feeds = {"x": [[1], [3]]}

    def statistics():
        return [sd[f"norm/running_{name}"].value.item() for name in ("mean", "variance")]

    np.testing.assert_allclose(y.eval(feeds), [[1], [3]], rtol=1e-4)
    assert statistics() == [0, 1]
    np.testing.assert_allclose(y.eval(feeds, training=True), [[-1], [1]], rtol=1e-4)
    assert statistics() == pytest.approx([0.2, 1.1])
    y.eval({"x": [[1], [np.nan]]}, training=True)
    assert statistics() == pytest.approx([0.2, 1.1])


def test_batch_norms_gradient_goes_through_the_statistics(sd):
    array, factor, direction = rng.normal(size=(3, 4, 2, 3))
    x = sd.placeholder("x", (None, 2, 3), "float64")
    sd.set_loss_variables(sd.layers.batch_norm(x) * factor)
    grad = sd.calculate_gradients({"x": array}, x, training=True)["x"]
    expected = ref.slope(lambda a: (ref.layer_norm(a, 1, axis=(0, 2)) * factor).sum(), array, direction)
    assert (grad * direction).sum() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("allow_helpers", [True, False])
class TestDropout:
    def test_the_backward_pass_shares_the_draw_and_a_seed_repeats_it(self, allow_helpers):
        def run(seed):
            sd = SameDiff(seed, allow_helpers=allow_helpers)
            x = sd.var("x", np.ones(100, "float32"))
            y = sd.nn.dropout(x, rate=0.75)
            out, grad = sd.output({}, y, sd.grad(y, x), training=True).values()
            assert set(out) == {0, 4}
            assert out.tolist() == grad.tolist()
            return out.tolist()

        assert run(0) == run(0) != run(1)

    def test_draws_are_independent(self, allow_helpers):
        sd = SameDiff(0, allow_helpers=allow_helpers)
        x = sd.constant("x", np.ones(2**18, "float32"))
        both = sd.stack([sd.nn.dropout(x, rate=0.3), sd.nn.dropout(x, rate=0.3)])
        dropped = np.concatenate([both.eval(training=True) for _ in range(4)]) == 0
        scores = (dropped - 0.3) / np.sqrt(0.3 * 0.7)
        across_ops_and_calls = (scores @ scores.T)[np.triu_indices(len(scores), 1)]
        across_positions = [(scores * np.roll(scores, 2**n, 1)).sum(1) for n in range(17)]
        # Each of these sums would be standard normal, after scaling, for truly random masks.
        sums = np.concatenate([scores.sum(1), across_ops_and_calls, *across_positions]) / 2**9
        assert abs(sums).max() < 4.5
        assert stats.kstest(sums, "norm").pvalue > 1e-3


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_bias_and_relu_move_after_pooling_with_the_same_results(sd, data_format):
    x = sd.var("x", rng.normal(size=(2, 7, 7, 7)).astype("float32"))
    image = sd.layers.conv2d(x, 4, 3, activation="relu", data_format=data_format, name="conv")
    sd["conv/bias"].value = rng.normal(size=4)
    pooled = sd.cnn.max_pooling2d(image, 2, data_format=data_format)
    sd.loss.l2_loss(pooled)
    order = [op.op.op_name for op in ancestors(rewritten([pooled.node], for_speed=True)[0])]
    assert order == ["conv2d", "max_pooling2d", "bias_add", "relu"]

    def results():
        return sd.output({}, pooled) | sd.calculate_gradients({}) | sd.calculate_gradients({}, image)

    tuned = results()
    sd.allow_helpers = False
    for name, plain in results().items():
        assert plain.any()
        np.testing.assert_allclose(tuned[name], plain, rtol=1e-4, atol=1e-5)


def test_tuned_lowerings_keep_nan_local_and_take_empty_batches(sd):
    y = sd.cnn.max_pooling2d(sd.layers.conv2d(sd.placeholder("x", (None, 1, 9, 9)), 1, 2), 2)
    sd.set_loss_variables(y)
    image = np.ones((1, 1, 9, 9))
    image[0, 0, 8, 8] = np.nan
    assert np.argwhere(np.isnan(y.eval({"x": image}))).tolist() == [[0, 0, 3, 3]]
    assert y.eval({"x": image[:0]}).shape == (0, 1, 4, 4)
    assert not any(grad.any() for grad in sd.calculate_gradients({"x": image[:0]}).values())
