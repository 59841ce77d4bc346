import numpy as np
import pytest

from samediff import FeedError, GraphError, RangeError, SameDiff, TrainingConfig
from samediff.autograd import check_gradients
from samediff.training import Sgd


def test_the_three_lists_are_filled_copied_and_saved(sd, tmp_path):
    x, other = sd.placeholder("x", ()), sd.placeholder("other", ())
    y = sd.math.exp(x, name="y")
    assert y.add_control_dependency(sd.assert_that(x > 0, name="check"), other, "check") is y
    sd["check"].rename("positive")
    sd.save(tmp_path / "model")
    for model in (sd, sd.dup(), SameDiff.load(tmp_path / "model")):
        waiting, awaited = model.ops["y"], model.ops["positive"]
        assert (waiting.control_deps, waiting.var_control_deps) == (["positive"], ["other"])
        assert (waiting.control_dep_for, awaited.control_dep_for) == ([], ["y"])
        with pytest.raises(FeedError, match="'other'"):
            model["y"].eval({"x": 1})
        with pytest.raises(RangeError, match="'positive'"):
            model["y"].eval({"x": 0, "other": 0})


def test_an_assertion_guards_results_gradients_and_rewritten_ops(sd):
    x = sd.placeholder("x", (None,))
    probabilities = sd.nn.softmax(x)
    y = sd.math.log(probabilities)
    sd.set_loss_variables(y)
    feeds = {"x": [0, -200]}
    assert list(y.eval(feeds)) == [0, -200]
    probabilities.add_control_dependency(sd.assert_that(x > -100, "x is too {small}"))
    for call in (y.eval, sd.grad(y, x).eval, lambda feeds: sd.calculate_gradients(feeds, x)):
        with pytest.raises(RangeError, match=r"(?s)x is too \{small\}.*sd.assert_that"):
            call(feeds)
    assert check_gradients(sd, {"x": [0, 1]}).passed


def test_what_waits_for_a_store_reads_the_new_value(sd):
    count = sd.constant("count", 1.0)
    before, step = count * 10, sd.assign(count, count + 1)
    after = (count * 10).add_control_dependency(step)
    later = after + count
    assert list(sd.output({}, before, after, later, step - count).values()) == [10, 20, 22, 1]
    assert (after.eval(), count.value) == (30, 3)
    assert (before.eval(), count.value) == (30, 3)


def test_gradients_follow_the_value_that_was_read(sd):
    x, w = sd.placeholder("x", ()), sd.constant("w", 2.0)
    early = w * x
    late = (w * early).add_control_dependency(sd.assign(w, x * 5))  # 10 * x ** 2
    grad = sd.grad(late, x)
    assert list(sd.output({"x": 3}, late, grad).values()) == [90, 60]
    with pytest.raises(GraphError, match="Add the dependency first"):
        early.add_control_dependency(sd.assign(w, 0))


def test_stores_are_ordered(sd):
    v = sd.constant("v", 0)
    last, first = sd.assign(v, 2), sd.assign(v, 1)
    with pytest.raises(GraphError, match="add_control_dependency"):
        sd.output({}, first, last)
    last.add_control_dependency(first)
    assert (sd.identity(v).add_control_dependency(last, first).eval(), v.value) == (2, 2)


def test_a_variable_can_wait_too(sd):
    x, calls = sd.placeholder("x", ()), sd.constant("calls", 0)
    y = x * 2
    x.add_control_dependency(sd.assign(calls, calls + 1))
    assert (y.eval({"x": 4}), x.eval({"x": 1}), sd.grad(y, x).eval({"x": 0}), calls.value) == (8, 1, 2, 3)


def test_a_loop_waits_for_what_its_body_waits_for(sd):
    v = sd.constant("v", 0)
    store = sd.assign(v, 7)
    assert sd.if_cond(True, lambda: (v + 1).add_control_dependency(store), lambda: v).eval() == 8
    with pytest.raises(GraphError, match=r"sd\.identity"):
        sd.if_cond(True, lambda: v.add_control_dependency(sd.print(1)), lambda: v)


def test_prints_come_in_order_and_once(sd, capsys):
    x = sd.placeholder("x", (), "float64")
    second, first = sd.print(x, "second"), sd.print(x + 1e-12, "first {}")
    second.add_control_dependency(first)
    y, _ = sd.scan(lambda s, _: (sd.print(s, "state") * s, None), second, length=2)
    sd.grad(sd.grad(y, x), x).eval({"x": 2})
    assert capsys.readouterr().out == "first {} 2.000000000001\nsecond 2.0\nstate 2.0\nstate 4.0\n"


def test_fit_keeps_them_alive_at_each_step(sd, capsys):
    x, w, steps = sd.placeholder("x", (None,)), sd.var("w", 1.0), sd.constant("steps", 0)
    loss = (x * w).sum().add_control_dependency(sd.print(sd.assign(steps, steps + 1)))
    sd.set_loss_variables(loss)
    sd.set_training_config(TrainingConfig(Sgd(0.0)))
    history = sd.fit({"x": np.ones(5)}, batch_size=2, progress=False)
    assert (history.loss, steps.value, capsys.readouterr().out) == ([5], 3, "1\n2\n3\n")


def test_a_cycle_is_refused_when_it_is_made(sd):
    x, v = sd.placeholder("x", (2,)), sd.constant("v", 0.0)
    a, b, (left, right) = x + 1, v + 1, sd.split(x, 2)
    a.add_control_dependency(b)
    for waiting, awaited in [(a, a), (a, a * 2), (b, a), (x, a), (v, a), (left, right), (x, x)]:
        with pytest.raises(GraphError, match="cycle"):
            waiting.add_control_dependency(sd.constant(f"c{len(sd.variables)}", 0), awaited)
    assert (a.producer.var_control_deps, list(a.eval({"x": [0, 1]}))) == ([], [1, 2])
