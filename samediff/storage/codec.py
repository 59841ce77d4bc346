"""A graph as JSON data and arrays. Ops are named, never pickled, and are looked up in the registry."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from samediff.core.arrays import to_device
from samediff.core.errors import FileFormatError, require_count
from samediff.core.origin import Origin, current_origin
from samediff.core.types import NDArray, TensorType, as_dtype, as_shape
from samediff.graph.blame import blaming
from samediff.graph.building import make_literal, make_op, register
from samediff.graph.graph import Graph, require_float
from samediff.graph.nodes import SameDiffOp, Variable, VariableType
from samediff.graph.randomness import Randomness
from samediff.ops import DifferentialFunction, registry
from samediff.ops.operands import Slot

_FLAGS = ("frozen", "literal", "generated_name")


def encode_graph(graph: Graph) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """The JSON data and the stored values of a graph."""
    variables = graph.names.variables()
    nodes = [
        _encode_node(v.producer) if v.producer else _encode_source(v)
        for v in variables
        if not v.producer or v is v.producer.outputs[0]
    ]
    data = {"nodes": nodes, "losses": graph.loss_names, "randomness": dataclasses.asdict(graph.randomness)}
    return data, {f"value/{v.name}": np.asarray(v.value) for v in variables if v.value is not None}


def decode_graph(data: Mapping[str, Any], arrays: Mapping[str, NDArray]) -> Graph:
    """Undo `encode_graph`. Every op is checked as if it were being defined."""
    for counter, value in data["randomness"].items():
        require_count(counter, value, minimum=0)
    graph = Graph(Randomness(**data["randomness"]))
    origin = current_origin()
    for node in data["nodes"]:
        if "op" in node:
            register(graph, _decode_node(node, graph, origin))
        else:
            graph.names.add(_decode_source(node, arrays, origin))
    graph.loss_names = [str(name) for name in data["losses"]]
    return graph


def _encode_source(variable: Variable) -> dict[str, Any]:
    shape, dtype = variable.type
    flags = {flag: True for flag in _FLAGS if getattr(variable, flag)}
    return {"name": variable.name, "kind": variable.kind, "shape": shape, "dtype": dtype.name, **flags}


def _decode_source(data: Mapping[str, Any], arrays: Mapping[str, NDArray], origin: Origin) -> Variable:
    name, kind = str(data["name"]), VariableType(data["kind"])
    variable = Variable(name, TensorType(as_shape(data["shape"]), as_dtype(data["dtype"])), kind, origin)
    if kind is not VariableType.PLACEHOLDER:
        array = arrays[f"value/{name}"]
        if (array.shape, array.dtype) != variable.type or kind is VariableType.ARRAY:
            raise FileFormatError(f"The stored value does not fit {variable}.")
        variable.value = make_literal(array, name, origin).value if data.get("literal") else to_device(array)
    if kind is VariableType.VARIABLE:
        require_float(variable, "be trained")
    for flag in _FLAGS:
        setattr(variable, flag, bool(data.get(flag)))
    return variable


def _encode_node(node: SameDiffOp) -> dict[str, Any]:
    with blaming(node):
        op = _encode_op(node.op)
    generated = [output.generated_name for output in node.outputs]
    names = {"inputs": node.inputs_to_op, "outputs": node.outputs_of_op, "generated_names": generated}
    return op | names | {"stream": node.stream}


def _decode_node(data: Mapping[str, Any], graph: Graph, origin: Origin) -> SameDiffOp:
    inputs = [graph.names[name] for name in data["inputs"]]
    node = make_op(_decode_op(data), inputs, str(data["outputs"][0]), origin, int(data["stream"]))
    for output, name, generated in zip(node.outputs, data["outputs"], data["generated_names"], strict=True):
        output.name, output.generated_name = str(name), bool(generated)
    return node


def _encode_op(op: DifferentialFunction[Any]) -> dict[str, Any]:
    op = op.current()
    place = registry.defined_in(type(op))
    if registry.find_op(op.op_name, place) is not type(op):
        raise FileFormatError(f"A later class is also called {place}, and loading would take that one.")
    fields = {name: _encode_field(value) for name, value in op.field_values().items()}
    return {"op": op.op_name, "fields": fields} | ({"custom": place} if place else {})


def _decode_op(data: Mapping[str, Any]) -> DifferentialFunction[Any]:
    op_class = registry.find_op(data["op"], data.get("custom"))
    return op_class(**{name: _decode_field(value) for name, value in data["fields"].items()})


def _encode_field(value: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return [_encode_field(item) for item in value]
        case Slot():
            return {"input": value.position}
        case np.dtype():
            return {"dtype": value.name}
        case DifferentialFunction():
            return _encode_op(value)
    raise FileFormatError(
        f"The attribute {value!r} cannot be saved. Only numbers, text, dtypes, None and tuples of them can."
    )


def _decode_field(data: Any) -> Any:
    match data:
        case list():
            return tuple(map(_decode_field, data))
        case {"input": int(position)}:
            return Slot(position)
        case {"dtype": str(name)}:
            return as_dtype(name)
        case dict():
            return _decode_op(data)
    return data
