from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import pytest

from samediff import FileFormatError, RangeError, SameDiff, ShapeError
from samediff.ops import DifferentialFunction, Operand, StaticOperand, registry


class Swish(DifferentialFunction):
    """Shares its name with a built-in op, and has a rule that is plainly not the derived one."""

    x: Operand
    factor: float = 1.0

    def forward(self, x):
        return x * self.factor * np.sqrt(4.0) + jnp.zeros(x.shape)

    def gradient(self, grad, out, x):
        return grad * x**2


class SumAndCount(DifferentialFunction):
    inputs: Sequence[Operand]
    repeats: StaticOperand
    extra: Operand | None = None

    def forward(self, inputs, repeats, extra, *, ctx):
        ctx.check(inputs[0] >= 0, "It is negative.")
        return jnp.tile(sum(inputs), repeats), jnp.int32(len(inputs))


def test_a_written_rule_is_used_at_every_order(sd):
    x = sd.var("x", 3.0)
    y = sd.apply(Swish(x, factor=2.0))
    slope = sd.grad(y, x)
    assert (y.dtype, y.eval(), slope.eval(), sd.grad(slope, x).eval()) == ("float32", 12, 9, 6)


def test_lists_static_inputs_several_outputs_and_checks(sd):
    x = sd.placeholder("x", (None,))
    total, count = sd.apply(SumAndCount([x, x * 2], sd.shape(x)[0]))
    assert (total.eval({"x": [1, 2]}).tolist(), count.eval({"x": [1]})) == ([3, 6, 3, 6], 2)
    assert sd.grad(total, x).eval({"x": [1, 2]}).tolist() == [6, 6]
    with pytest.raises(RangeError, match="It is negative"):
        sd.grad(total, x).eval({"x": [-1]})


def test_the_forward_pass_is_traced_once_with_vjp(sd):
    traced = []

    class Double(DifferentialFunction):
        x: Operand

        def forward(self, x):
            traced.append("forward")
            return 2 * x

        def vjp(self, x, *, ctx):
            traced.append(ctx.needs)
            return 2 * x, lambda grad: 2 * grad

    sd.loss.l2_loss(sd.apply(Double(sd.var("w", 1.0))))
    traced.clear()
    assert sd.calculate_gradients({}) == {"w": 4}
    assert traced == [(True,)]


def test_a_misshapen_gradient_is_refused(sd):
    class Broken(DifferentialFunction):
        x: Operand

        def forward(self, x):
            return x

        def gradient(self, grad, out, x):
            return grad.sum()

    w = sd.var("w", [1.0, 2.0])
    with pytest.raises(ShapeError, match="gradient of broken"):
        sd.grad(sd.apply(Broken(w)), w).eval()


def test_loading_needs_the_class_and_never_takes_the_built_in(sd, tmp_path, monkeypatch):
    x = sd.constant("x", 0.5)
    sd.stack([sd.apply(Swish(x)), sd.nn.swish(x * 0)], name="y")
    sd.save(tmp_path / "model")
    assert SameDiff.load(tmp_path / "model")["y"].eval().tolist() == [1, 0]
    monkeypatch.setattr(registry, "_custom", {})
    with pytest.raises(FileFormatError, match=r"Define or import test_custom_ops\.Swish"):
        SameDiff.load(tmp_path / "model")


def test_ops_are_equal_by_class_and_attributes():
    assert Swish(None, 2.0, name="a") == Swish(None, 2.0, name="b") != Swish(None, 2)
