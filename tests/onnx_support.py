"""Runs ONNX's node tests, and builds small models to compare with ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from samediff.interop import import_onnx


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check_node_case(model, data_sets, rtol, atol, compares=True):
    """Import one of ONNX's cases, feed its inputs, and compare as ONNX's own runner does."""
    sd, graph = import_onnx(model), model.graph
    for inputs, outputs in data_sets:
        feeds = {each.name: _array(value) for each, value in zip(graph.input, inputs, strict=True)}
        found = sd.output(feeds, *(each.name for each in graph.output))
        for each, expected in zip(graph.output, map(_array, outputs), strict=True):
            value = found[each.name]
            assert (value.dtype, value.shape) == (expected.dtype, expected.shape)
            assert sd[each.name].node.type.admits(value.shape)
            if expected.dtype.name == "bfloat16":
                np.testing.assert_allclose(value.astype("f4"), expected.astype("f4"), max(rtol, 2**-6), atol)
            elif expected.dtype.kind in "biu" and compares:
                np.testing.assert_array_equal(value, expected)
            elif compares:
                np.testing.assert_allclose(value, expected, rtol, atol)


def normal(*shape):
    return np.random.default_rng([*shape, next(_draws)]).normal(size=shape).astype("float32")


_draws = itertools.count()


def parsed(text, opset=17, **initializers):
    """A model in ONNX's text syntax, with arrays as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in initializers.items())
    return model


def in_runtime(model, feeds):
    """The outputs that ONNX Runtime gives, by name."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    values = session.run(None, {name: np.asarray(value) for name, value in feeds.items()})
    return {each.name: value for each, value in zip(model.graph.output, values, strict=True)}


def assert_as_in_runtime(sd, model, feeds):
    expected = in_runtime(model, feeds)
    for name, value in sd.output(feeds, *expected).items():
        assert sd[name].node.type.admits(value.shape)
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-5, strict=True)
