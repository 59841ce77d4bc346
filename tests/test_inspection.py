"""`sd.explain`, `sd.profile` and `sd.compilations`."""

import json

import jax
import numpy as np
import pytest

from samediff import ArgumentError, GraphError, NonFiniteError, ShapeError, TrainingConfig
from samediff.compiler import executables
from samediff.inspection.recording import Span, without_overlap
from samediff.ops.grid_records import GridDescriptor
from samediff.training import Adam, Sgd

cpu_only = pytest.mark.skipif(jax.default_backend() != "cpu", reason="it counts on the CPU's kernels")


def batch(size=4):
    return {"x": np.random.default_rng(0).normal(size=(size, 8)).astype(np.float32)}


def model(sd, middle=lambda h: h, name="product"):
    x, w = sd.placeholder("x", (None, 8)), sd.var("w", shape=(8, 8), init="xavier")
    hidden = sd.math.tanh(sd.mmul(x, w, name=name), name="hidden")
    sd.set_loss_variables(sd.mean(sd.math.square(middle(hidden)), name="loss"))
    sd.set_training_config(TrainingConfig(Adam(1e-2)))


def names(plan):
    return {name for kernel in plan.kernels for name in kernel.op_names}


def fit(sd, size=8, **options):
    sd.fit(batch(size), batch_size=4, progress=False, **options)


def test_an_elementwise_chain_is_one_kernel(sd):
    x = sd.placeholder("x", (None, 8))
    sd.math.sin(sd.math.exp(sd.math.cos(x, name="a"), name="b"), name="c")
    plan = sd.explain(batch(), "c")
    (kernel,) = plan.kernels
    assert isinstance(kernel, GridDescriptor)
    assert (kernel.op_names, kernel.depth) == (("a", "b", "c"), 3)
    assert [(p.kind, p.output_shapes) for p in kernel.pointers] == [("elementwise", ((4, 8),))] * 3
    assert kernel.name in plan.hlo()


def test_flops_and_memory_of_a_product(sd):
    model(sd)
    plan = sd.explain(batch(), "product")
    assert plan.flops == 2 * 4 * 8 * 8
    assert plan.peak_memory - plan.temporary_memory == 4 * (32 + 64 + 32)


def test_the_programs_are_those_that_run(sd, compilations):
    model(sd)
    plans = sd.explain(batch(), "loss"), sd.explain(batch())
    sd.output(batch(), "loss")
    fit(sd)
    assert [plan.hlo() for plan in plans] == [compiled.as_text() for compiled in compilations]
    assert {"product", "hidden", "product_bp", "hidden_bp"} <= names(plans[1])


@pytest.mark.parametrize("name", ["a/b c", '<b>"é\\\n]|%41@;:', "updater", "hidden_bp"])
def test_any_name_survives(sd, name, tmp_path):
    model(sd, name=name)
    plan, profile = sd.explain(batch()), sd.profile(batch(), runs=1)
    assert {name, f"{name}_bp"} <= names(plan)
    assert {("forward", name), ("backward", name)} <= {a for k in plan.kernels for a, _ in k.shares}
    assert name in profile.ops
    for report in (plan, profile):
        assert "<b>" not in report._repr_html_()
        assert "loss" in str(report)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any(name in event["name"] and {"ts", "dur", "pid", "tid"} <= set(event) for event in events)


@cpu_only
def test_rewrites_and_tuned_lowerings_keep_the_names_of_their_ops(sd):
    x, w = sd.placeholder("x", (None, 3, 8, 8)), sd.var("w", shape=(3, 3, 3, 4), init="xavier")
    pool = sd.cnn.max_pooling2d(sd.nn.relu(sd.cnn.conv2d(x, w, name="conv")), 2, name="pool")
    sd.math.log(sd.nn.softmax(pool), name="out")
    feeds = {"x": np.ones((2, 3, 8, 8))}
    plan = sd.explain(feeds, "out")
    assert {("pool_before_relu", ("pool", "relu")), ("log_of_softmax", ("out", "softmax"))} <= {
        *plan.rewrites
    }
    assert {"conv", "pool"} <= set(plan.tuned)
    assert names(plan) == {"conv", "relu", "pool", "softmax", "out"}
    sd.allow_helpers = False
    plain = sd.explain(feeds, "out")
    assert ([rewrite.rule for rewrite in plain.rewrites], plain.tuned) == (["log_of_softmax"], {})


def test_the_mode_decides_the_kernels(sd):
    model(sd, lambda h: sd.nn.dropout(h, rate=0.5, name="drop"))
    assert "drop" in names(sd.explain(batch(), "loss", training=True)) - names(sd.explain(batch(), "loss"))


@cpu_only
def test_kernels_in_loops_and_branches_are_found_and_counted_once(sd):
    def middle(h):
        h, _ = sd.scan(
            lambda s, _: (sd.math.sin(sd.mmul(s, sd["w"], name="inner")), None), h, length=5, name="loop"
        )
        return sd.if_cond(
            sd.sum(h) > 0, lambda: sd.math.exp(h, name="yes"), lambda: sd.math.cos(h, name="no")
        )

    model(sd, middle)
    plan, profile = sd.explain(batch(), "loss"), sd.profile(batch(), "loss", runs=3)
    assert {"inner", "loop", "yes", "no"} <= {name.split("/")[-1] for name in names(plan)}
    opcodes = {pointers.op_name for kernel in plan.kernels for pointers in kernel.pointers}
    assert not opcodes & {"while", "conditional", "call", "tuple", "parameter", "bitcast"}
    products = [t.calls for t in profile.kernels if any(p.op_name == "dot" for p in t.kernel.pointers)]
    assert sorted(products) == [1, 5]
    step = sd.profile(batch(), runs=2)
    assert {("forward", "loop"), ("backward", "loop")} <= {
        a for t in step.kernels for a, _ in t.kernel.shares
    }


def test_the_times_of_a_step_add_up(sd):
    model(sd)
    profile = sd.profile(batch())
    total = sum(timing.seconds for timing in profile.kernels)
    assert profile.forward + profile.backward + profile.updater + profile.other == pytest.approx(total)
    assert sum(map(sum, profile.ops.values())) == pytest.approx(profile.forward + profile.backward)
    phases = {account.phase for timing in profile.kernels for account, _ in timing.kernel.shares}
    assert phases == {"forward", "backward", "updater", "other"}
    assert set(profile.ops) <= set(sd.ops)


def test_time_that_kernels_share_is_split():
    assert without_overlap([Span("a", 0, 4), Span("b", 2, 4), Span("c", 9, 0), Span("d", 9, 1)]) == [
        3,
        3,
        0,
        1,
    ]


def test_the_model_does_not_change(sd):
    def middle(h):
        count = sd.constant("count", 0.0)
        return sd.nn.dropout(h, rate=0.5) + sd.assign(count, count + 1)

    model(sd, middle)
    fit(sd)
    twin = sd.dup()
    for look in (sd.explain, sd.profile):
        look(batch())
        look(batch(), "loss", training=True)
    for each in (sd, twin):
        fit(each)
    assert sd["count"].value == twin["count"].value == 4
    np.testing.assert_array_equal(sd["w"].value, twin["w"].value)


@pytest.mark.parametrize("outputs", [("loss",), ()])
def test_sizes_that_depend_on_data(sd, outputs):
    model(sd, lambda h: sd.math.sin(sd.gather(h, sd.where(h[:, 0] > 0)[:, 0]), name="after"))
    feeds = batch(16)
    plan, profile = sd.explain(feeds, *outputs), sd.profile(feeds, *outputs, runs=2)
    assert plan.segments == len(sd.compilations) == plan.hlo().count("HloModule") == 2
    assert {"product", "after"} <= names(plan) & set(profile.ops)
    assert {compilation.reason for compilation in sd.compilations} == {"first call"}
    sd.explain({"x": np.where(np.arange(16)[:, None] < 15, feeds["x"][:1], -feeds["x"][:1])}, *outputs)
    assert [c.reason.startswith("new input shapes") for c in sd.compilations[2:]] == [True]


def test_outputs_that_need_no_kernel_or_64_bits(sd):
    x = sd.placeholder("x", (None, 8), "float64")
    sd.set_loss_variables(sd.sum(x * sd.var("w", np.ones(8), dtype="float64"), name="loss"))
    sd.set_training_config(TrainingConfig(Sgd(0.1)))
    assert not sd.profile(batch(), "x").ops
    assert "loss" in sd.profile(batch()).ops


def test_mistakes_are_explained(sd):
    with pytest.raises(GraphError, match="Name outputs"):
        sd.explain({})
    model(sd)
    with pytest.raises(ShapeError, match="'x'"):
        sd.explain({"x": np.ones((4, 3))}, "loss")
    with pytest.raises(ArgumentError, match="runs"):
        sd.profile(batch(), runs=0)
    assert not sd.compilations
    with pytest.raises(NonFiniteError):
        sd.profile({"x": np.full((4, 8), np.nan)})


def test_training_compiles_once_for_each_batch_size(sd, compilations):
    model(sd)
    fit(sd, 10, epochs=3)
    sd["w"].value = np.ones((8, 8))
    sd.set_training_config(TrainingConfig(Adam(0.5)))
    fit(sd, 10)
    assert len(compilations) == 2
    assert [(c.what, c.reason) for c in sd.compilations] == [
        ("training step for 'loss'", "first call"),
        ("training step for 'loss'", "new input shapes: 'x' from [4, 8] to [2, 8]"),
    ]


def test_reasons_for_compiling_a_step(sd):
    model(sd, lambda h: h + sd.var("b", shape=(8,)))
    fit(sd)
    sd.set_training_config(TrainingConfig(Sgd(0.1)))
    fit(sd)
    sd.freeze("b")
    fit(sd)
    fit(sd, 4)
    assert [c.reason for c in sd.compilations[1:]] == [
        "other updater or updater settings",
        "other trainable variables",
        "one batch of this size in an epoch",
    ]


def test_reasons_for_compiling_outputs(sd, monkeypatch):
    monkeypatch.setattr(executables, "_MAX_EXECUTABLES", 1)
    model(sd)
    sd.reshape(sd["hidden"], sd.placeholder("shape", (2,), "int32"), name="flat")

    def reason(*outputs, size=4, shape=(8, 4), **options):
        count = len(sd.compilations)
        sd.output(batch(size) | {"shape": shape}, *outputs, **options)
        return " ".join(compilation.reason for compilation in sd.compilations[count:])

    assert (reason("loss"), reason("loss")) == ("first call", "")
    assert reason("loss", size=5) == "new input shapes: 'x' from [4, 8] to [5, 8]"
    assert reason("loss") == "dropped from the cache"
    assert reason("loss", training=True) == "other mode (training or inference)"
    assert reason("flat") == "other outputs"
    assert reason("flat", shape=(2, 16)) == "new value of a size: 'shape' from [8, 4] to [2, 16]"
    sd["hidden"].rename("renamed")
    assert reason("loss") == "graph edited"
    sd.allow_helpers = False
    assert reason("loss") == "allow_helpers changed"
    sd.calculate_gradients(batch())
    assert str(sd.compilations[-1]).startswith("gradients of 'loss': first call")
