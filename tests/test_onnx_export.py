"""Exported models, as ONNX Runtime runs them."""

import contextlib
import itertools
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from cases import CASES
from test_ops import EDGES, Built, each

from samediff import SameDiff, SameDiffError, UnsupportedError
from samediff.control_flow import building
from samediff.interop import export_onnx
from samediff.interop.to_onnx import files
from samediff.interop.to_onnx.exporter import MAPPINGS
from samediff.ops import DifferentialFunction, Operand, list_ops

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from workloads import WORKLOADS
from workloads.definitions import Pinn
from workloads.in_samediff import MODELS, dense_layers

rng = np.random.default_rng(0)
# Some of their cases have settings that ONNX lacks.
PARTLY_EXPORTED = """
    cosine_distance euclidean_distance grid_sample image_resize left_shift lstm_layer max_pool_with_argmax
    resample right_shift sort sparse_softmax_cross_entropy top_k
""".split()  # noqa: SIM905


def normal(*shape):
    return rng.normal(size=shape).astype("float32")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def runner(path):
    """Checks a file, and gives the function that runs it on those feeds that it takes."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    return lambda feeds: session.run(None, {each.name: feeds[each.name] for each in session.get_inputs()})


def assert_same(sd, path, outputs, *feeds, tolerance=1e-5):
    export_onnx(sd, path, outputs)
    run = runner(path)
    for feed in feeds:
        for found, expected in zip(run(feed), sd.output(feed, outputs).values(), strict=True):
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True)


def assert_matches_reference(built, path):
    export_onnx(built.sd, path, built.outputs)
    feeds = {name: x.astype("float32") if name in built.floats else x for name, x in built.feeds.items()}
    for found, expected, output in zip(runner(path)(feeds), built.expected, built.outputs, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, output.dtype)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@each(CASES + EDGES)
def test_each_op_matches_its_reference_or_is_refused(case, path):
    try:
        assert_matches_reference(Built(case, "float32"), path)
    except UnsupportedError:
        assert case.op not in MAPPINGS or case.op in PARTLY_EXPORTED
        assert not path.exists()
        return
    for known_axes in slice(1, None), slice(0):
        with contextlib.suppress(SameDiffError):  # the op or its mapping may need to know a size
            assert_matches_reference(Built(case, "float32", known_axes), path)


def test_every_mapping_is_of_an_op():
    assert set(MAPPINGS) <= set(list_ops())


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_benchmark_models_match(name, sd, path):
    workload = WORKLOADS[name]
    inputs, _ = workload.examples(rng, 3)
    x = sd.placeholder("x", (None, *inputs.shape[1:]), inputs.dtype)
    if isinstance(workload, Pinn):  # its second derivative is part of its loss, and the network is served
        out = dense_layers(sd, x, workload.hidden, 1, "tanh")
    else:
        out = MODELS[type(workload)](sd, workload, x)
    for name, variable in sd.variables.items():  # biases, gains and running statistics start at 0 or 1
        if (
            variable.ndim == 1
            and "/" in name
            and variable.node.value is not None
            and not variable.node.literal
        ):
            variable.value = variable.value + rng.uniform(0, 0.3, variable.shape)
    assert_same(sd, path, [out], {"x": inputs}, tolerance=1e-4)
    assert runner(path)({"x": inputs[:1]})[0].shape == (1, *out.shape[1:])


def test_names_and_unknown_sizes_are_kept(sd, path):
    x = sd.placeholder("x", (None, None, 4))
    sd.placeholder("labels", (None,), "int32")
    hidden = sd.layers.dense(sd.nn.dropout(x, rate=0.5), 6, activation="relu", name="fc")
    flat = hidden.reshape(sd.shape(x)[0], -1).rename("flat")
    chances = sd.math.log(sd.nn.softmax(flat * 500), name="log_chances")
    outputs = [chances, "fc", "fc/bias", "x"]
    assert_same(sd, path, outputs, {"x": normal(2, 3, 4)}, {"x": normal(5, 1, 4)}, tolerance=1e-3)
    graph = onnx.load(path).graph
    assert [each.name for each in graph.output] == ["log_chances", "fc", "fc/bias", "x"]
    ((name, sizes),) = [(each.name, each.type.tensor_type.shape.dim) for each in graph.input]
    assert (name, [size.dim_param or size.dim_value for size in sizes]) == ("x", ["x_0", "x_1", 4])
    assert {"fc/weights", "fc/bias"} <= {each.name for each in graph.initializer}
    assert "flat" in {node.output[0] for node in graph.node}


def test_rewritten_ops_can_be_outputs_beside_their_inputs(sd, path):
    x = sd.placeholder("x", (None,))
    first, second = sd.math.exp(x, name="first"), sd.math.exp(x, name="second")
    rest = sd.math.log(1 - sd.nn.sigmoid(x * 30), name="rest")
    assert_same(sd, path, [first, second, rest], {"x": np.float32([-2, 0, 3])})


def test_branches_and_loops(sd, path):
    x, w = sd.placeholder("x", (None, 3)), sd.var("w", normal(3, 3) / 3)

    def step(state, row):
        state = sd.if_cond(row.sum() > 0, lambda: sd.math.tanh(state @ w + row), lambda: state)
        return state, (state * 2, row)

    outputs = []
    for reverse in (False, True):
        last, stacks = sd.scan(step, sd.zeros((3,)), x, reverse=reverse)
        outputs += [last, *stacks]
    outputs += sd.while_loop(lambda n, v: v.sum() < 50, lambda n, v: (n + 1, v * 2 + 1), (0, abs(x).sum(0)))
    outputs.append(sd.scan(lambda state, _: (state @ w, None), x, length=3)[0])
    outputs.append(sd.if_cond(sd.size(x) > 3, lambda: w, lambda: sd.constant("ones", np.ones((3, 3), "f"))))
    assert_same(sd, path, outputs, *({"x": normal(rows, 3)} for rows in (6, 1, 0)), {"x": 99 * normal(2, 3)})


def test_a_loop_that_reaches_its_limit_fails(sd, path):
    x = sd.placeholder("x", ())
    (v,) = sd.while_loop(lambda v: v < 10, lambda v: (v * v,), (x,), max_iterations=2)
    assert_same(sd, path, [v], {"x": np.array(2, "f")}, {"x": np.array(11, "f")})
    with pytest.raises(Exception, match="out of data bounds"):
        runner(path)({"x": np.array(1.1, "f")})


def test_functions_and_fused_ops_of_a_loaded_graph(sd, path):
    x = sd.placeholder("x", (None, 3))
    block = sd.define_function("block", lambda x: sd.layers.dense(x, 3, activation="gelu"), x)
    out = (sd.math.tanh(block(block(x)), name="inner") * 2).rename("out")
    sd.fuse("inner", out)
    sd.save(path.with_suffix(".safetensors"))
    assert_same(SameDiff.load(path.with_suffix(".safetensors")), path, ["out"], {"x": normal(4, 3)})


def test_a_scan_that_stops_early(sd, path):
    def step(total, row):
        return total + row.sum(), row * 2

    x = sd.placeholder("x", (None, 2))
    outputs = building.scan(sd._graph, step, 0.0, x, None, False, None, lambda total: total < 5)
    assert_same(sd, path, outputs, {"x": np.ones((6, 2), "f")}, {"x": np.full((2, 2), 9, "f")})


def test_subscripts_follow_numpy(sd, path):
    value, rows, columns = normal(4, 5, 3, 2), np.int32([[0], [-1]]), np.int32([2, 0, 1])
    bounds = (None, -9, -2, 1, 9)
    keys = [np.s_[a:b:step] for a, b, step in itertools.product(bounds, bounds, (2, -1))]
    keys += [np.s_[1, ..., None, -1], np.s_[:, rows, 1], np.s_[1, :, rows], np.s_[:, rows, columns]]
    keys += [np.s_[:, rows, None, columns], np.s_[None, rows, 1:, columns], np.s_[..., value[0, 0] > 0]]
    x = sd.placeholder("x", (None, 5, 3, 2))
    export_onnx(sd, path, [x[key] for key in keys])
    for key, found in zip(keys, runner(path)({"x": value}), strict=True):
        np.testing.assert_array_equal(found, value[key], str(key), strict=True)


@pytest.mark.parametrize(
    "build",
    [
        lambda sd, ids: sd.math.embedding_lookup(normal(3, 2), ids),
        lambda sd, ids: sd.one_hot(ids, 3),
        lambda sd, ids: sd.slice(normal(4), ids, [2]),
    ],
)
@pytest.mark.parametrize("bad", [-1, 3])
def test_an_index_out_of_range_stays_an_error(build, bad, sd, path):
    assert_same(sd, path, [build(sd, sd.placeholder("ids", (1,), "int32"))], {"ids": np.int32([2])})
    with pytest.raises(Exception, match="out of data bounds"):
        runner(path)({"ids": np.int32([bad])})


def test_same_padding_follows_the_size_of_the_image(sd, path):
    x = sd.placeholder("x", (None, None, None, 2))
    options = {"stride": (2, 3), "padding": "same", "data_format": "NHWC"}
    outputs = [
        sd.cnn.conv2d(x, normal(3, 2, 2, 4), dilation=(2, 1), **options),
        sd.cnn.max_pooling2d(x, (3, 2), **options),
        sd.cnn.avg_pooling2d(x, (4, 2), **options),
    ]
    assert_same(sd, path, outputs, *({"x": normal(2, size, size + 1, 2)} for size in (6, 7, 8)))


def test_half_precision_accumulates_in_float32(sd, path):
    x = sd.placeholder("x", (None,), "float16")
    export_onnx(sd, path, x.mean())
    np.testing.assert_array_equal(
        runner(path)({"x": np.full(5000, 300, "float16")})[0], np.float16(300), strict=True
    )


class Shrink(DifferentialFunction):
    x: Operand
    lambd: float = 0.5

    @classmethod
    def onnx_name(cls):
        return "Shrink"

    def forward(self, x):
        return jnp.where(abs(x) > self.lambd, x, 0)


class Nameless(DifferentialFunction):
    x: Operand

    def forward(self, x):
        return x


def test_an_op_of_your_own_goes_by_its_onnx_name(sd, path):
    assert_same(sd, path, [sd.apply(Shrink(sd.placeholder("x", (None,)), 0.9))], {"x": normal(20)})


def test_all_that_cannot_be_exported_is_listed_at_once(sd, path):
    x = sd.placeholder("x", (3, 3))
    inverse = sd.linalg.matrix_inverse(sd.apply(Nameless(x, name="mine")), name="inverse")
    inner = sd.if_cond(x.sum() > 0, lambda: sd.math.lgamma(inverse, name="inner"), lambda: x)
    count = sd.assign(sd.var("count", 0.0), 1.0, name="counted")
    with pytest.raises(UnsupportedError) as caught:
        export_onnx(
            sd, path, [inner, count, sd.grad(sd.math.sin(x), x), sd.random.normal((2,), name="noise")]
        )
    for part in ("'inverse'", "onnx_name ('mine')", "lgamma", "'counted'", "backward", "'noise'"):
        assert part in str(caught.value)
    assert not path.exists()
    with pytest.raises(ValueError, match="Name the outputs"):
        export_onnx(sd, path, [])


@pytest.mark.parametrize("limit", [files.MAX_INLINE_BYTES, 2000])
def test_a_failed_export_leaves_the_old_model(limit, sd, path, monkeypatch):
    monkeypatch.setattr(files, "MAX_INLINE_BYTES", limit)
    feeds, out = {"x": normal(2, 30)}, sd.layers.dense(sd.placeholder("x", (None, 30)), 300, name="fc")
    assert_same(sd, path, [out], feeds)
    written, before = sorted(path.parent.iterdir()), out.eval(feeds)
    assert len(written) == (2 if limit == 2000 else 1)
    sd["fc/weights"].value = normal(30, 300)

    def full_disk(file, data):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        export_onnx(sd, path, out)
    assert sorted(path.parent.iterdir()) == written
    np.testing.assert_allclose(runner(path)(feeds)[0], before, atol=1e-5)
