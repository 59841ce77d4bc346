"""Runs ONNX's node tests, and builds small models to compare with ONNX Runtime."""

import numpy as np
import onnx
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
