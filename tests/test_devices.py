"""Choosing a device and a precision, exporting, and lowering for hardware that is not here."""

import sys
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from test_ops import FULL, Built, each, is_differentiable
from test_training import DATA, classifier, fit

from samediff import ArgumentError, SameDiff, UnsupportedError
from samediff.autograd import jacobian, per_example_gradients
from samediff.compiler.lowering import Program
from samediff.compiler.rewrites import rewritten
from samediff.core import xla
from samediff.ops.context import UNUSED_WORDS, RandomSource
from samediff.training.data import one_batch
from samediff.training.loop import Steps
from samediff.training.placement import Placement
from samediff.training.step import training_step

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "benchmarks"))
from workloads.definitions import WORKLOADS  # noqa: E402
from workloads.in_samediff import SameDiffContender  # noqa: E402

rng = np.random.default_rng(0)
ACCELERATORS = ["cuda", "tpu"]
# As listed in docs/devices.md.
NOT_LOWERED = {"eig"}


def test_a_device_is_chosen_by_name_and_a_missing_one_is_explained():
    assert SameDiff(device="cpu").device == SameDiff(device="cpu:0").device == jax.devices("cpu")[0]
    with pytest.raises(ArgumentError, match=r"no device 'tpu:99'.*pip install"):
        SameDiff(device="tpu:99")
    with pytest.raises(ArgumentError, match="A device is"):
        SameDiff(device="graphics")


@pytest.mark.parametrize("platform", ACCELERATORS)
@pytest.mark.parametrize(
    ("precision", "words"),
    [
        ("float32", "[HIGHEST, HIGHEST]"),
        ("tf32", "[HIGH, HIGH]"),
        ("bfloat16", "(tensor<?x4xbf16>, tensor<4x4xbf16>)"),
    ],
)
def test_products_are_as_fine_as_was_asked_for(platform, precision, words, tmp_path):
    sd = SameDiff(precision=precision)
    sd.layers.dense(sd.placeholder("x", (None, 4)), 4, name="out")
    sd.save(tmp_path / "model")
    with jax.default_matmul_precision("default"):
        text = SameDiff.load(tmp_path / "model").to_stablehlo("x", "out", platforms=platform).mlir_module()
    (product,) = (line for line in text.splitlines() if "stablehlo.dot_general" in line)
    assert words in product


def test_mixed_precision_rounds_factors_and_keeps_float32_weights(sd):
    a, b = rng.normal(size=(2, 16, 16)).astype("float32")
    x, w = sd.placeholder("x", (16, 16)), sd.var("w", b)
    outputs = [x @ w, sd.if_cond(True, lambda: x @ w, lambda: x)]

    def rounded(array):
        return array.astype(ml_dtypes.bfloat16).astype("float64")

    np.testing.assert_allclose(outputs[0].eval({"x": a}), a @ b, atol=1e-5)
    sd.precision = "bfloat16"
    for found in sd.output({"x": a}, outputs).values():
        assert found.dtype == "float32"
        np.testing.assert_allclose(found, rounded(a) @ rounded(b), rtol=2**-8, atol=1e-5)
        assert abs(found - a @ b).max() > 1e-3


@pytest.mark.slow
def test_mixed_precision_trains_like_float32():
    mixed = classifier()
    mixed.precision = "bfloat16"
    losses, expected = fit(mixed, DATA, epochs=3).loss, fit(classifier(), DATA, epochs=3).loss
    assert losses != expected
    np.testing.assert_allclose(losses, expected, rtol=0.01)
    assert {variable.value.dtype.name for variable in mixed.trainable_variables} == {"float32"}


def test_an_export_takes_any_batch_size_and_follows_shape_arithmetic(sd):
    x = sd.placeholder("x", (None, 2, 3))
    sizes = sd.shape(x)
    flat = x.reshape(sizes[0], -1) / sd.size_at(x, 0).cast_to("float32")
    rows = sd.reshape(x, sd.concat([sizes[:1] * sizes[1], sizes[2:]], 0))
    exported = jax.export.deserialize(sd.to_stablehlo([x], [flat, rows, sizes.cast_to("int32")]).serialize())
    assert exported.platforms == ("cpu", "cuda", "tpu")
    for batch in (1, 5):
        array = rng.normal(size=(batch, 2, 3)).astype("float32")
        expected = array.reshape(batch, 6) / batch, array.reshape(-1, 3), array.shape
        for found, wanted in zip(exported.call(array), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_what_cannot_be_exported_is_named(sd):
    x = sd.placeholder("x", (None,))
    with pytest.raises(UnsupportedError, match=r"(?s)fixed sizes.*'largest'"):
        sd.to_stablehlo(x, sd.nn.top_k(x, 3, name="largest")[0])


def contender(name):
    workload = WORKLOADS[name]
    return SameDiffContender(workload, workload.data(1))


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_each_benchmark_model_is_lowered_for_accelerators(name, monkeypatch):
    model = contender(name)
    sd, feeds = model.sd, {"x": model.inputs[: model.batch], "y": model.targets[: model.batch]}
    loss = sd.loss_variables[0]
    exported = sd.to_stablehlo(["x", "y"], loss)
    few = {key: array[:3] for key, array in feeds.items()}
    np.testing.assert_allclose(exported.call(*few.values())[0], loss.eval(few), rtol=1e-4)

    for platform, precision in [("cuda", "float32"), ("tpu", "bfloat16")]:
        monkeypatch.setattr(
            xla, "default_platform", lambda platform=platform: platform.replace("cuda", "gpu")
        )
        sd.precision = precision
        step = training_step(sd._session, sd.training_config)
        steps = Steps(
            step, one_batch(feeds, sd._graph, step.program, ()).signature(step.program), Placement(), 4
        )
        with step.program.tracing():
            text = jax.export.export(steps.jitted(), platforms=[platform])(
                *steps.abstract_arguments()
            ).mlir_module()
        assert "stablehlo.while" in text
        assert ("bf16" in text) == (precision == "bfloat16" and name != "embedding")


def lowers(outputs, feeds, platform):
    """Whether the program that an accelerator would get can be lowered for it."""
    program = Program(rewritten([v.node for v in outputs], for_speed=True)[0], training=True, platform="gpu")
    given = {v: v.value for v in program.stored}
    given |= {v: feeds[v.name].astype(v.type.dtype) for v in program.placeholders}
    given = program.with_sizes(given, UNUSED_WORDS)  # they are found on the host
    traced = [variable for variable in given if variable not in program.static]

    def run(arrays, words):
        values = given | dict(zip(traced, arrays, strict=True))
        result = program.run(values, RandomSource(words), prints=True)
        return result.outputs, result.passed()

    try:
        with program.tracing():
            jax.export.export(jax.jit(run), platforms=[platform])([given[v] for v in traced], UNUSED_WORDS)
    except (NotImplementedError, ValueError) as error:
        print(error)
        return False
    return True


@pytest.mark.slow
@each(FULL)
def test_each_op_and_its_gradient_are_lowered_for_accelerators(case):
    built = Built(case, "float32")
    outputs = [*built.outputs, *(built.add_gradients() if is_differentiable(case) else ())]
    for platform in ACCELERATORS:
        assert lowers(outputs, built.feeds, platform) == (case.op not in NOT_LOWERED)


@pytest.mark.slow
@pytest.mark.parametrize("platform", ACCELERATORS)
def test_the_ops_that_have_no_case_are_lowered_too(sd, platform):
    x, draw = sd.placeholder("x", (None, 3)), sd.random
    w, feeds = sd.var("w", np.ones(3, "float32")), {"x": np.ones((2, 3))}
    outputs = [
        *(
            getattr(draw, name)(shape=(3,))
            for name in ["uniform", "normal", "log_normal", "normal_truncated", "exponential"]
        ),
        sd.layers.batch_norm(x),
        sd.assign(sd.constant("total", 0.0), sd.stop_gradient(x).sum()),
        sd.assert_that(x.sum() > 0),
        sd.if_cond(x.sum() > 0, lambda: x * w, lambda: x),
        *sd.scan(lambda state, row: (state * row, state), w, x),
        *sd.while_loop(lambda v: v.sum() < 9, lambda v: (v * 2,), (w,), max_iterations=4),
        sd.where(x > 0, sd.math.sqrt(x * w).sum(0), 0),
    ]
    loss = sum(output.sum() for output in outputs if output.dtype == "float32")
    outputs += [sd.grad(loss, w), jacobian(x * w, w), per_example_gradients((x * w).sum(1), w)]
    outputs += [draw.gamma((3,), w), draw.bernoulli((3,)), draw.binomial((3,), 5, 0.5), draw.poisson((3,))]
    outputs += [draw.integers((3,), 5), draw.categorical(x), draw.shuffle(x)]
    assert lowers(jax.tree.leaves(outputs), feeds, platform)
    assert not lowers([sd.print(x)], feeds, platform)
