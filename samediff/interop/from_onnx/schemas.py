"""What the onnx library knows of each op: its attributes, their defaults, its function, its shapes."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, helper
from onnx.defs import OpSchema

from samediff.core.types import DType, TensorType
from samediff.graph.variable import SDVariable
from samediff.interop.from_onnx.folding import Folding, is_symbol
from samediff.interop.from_onnx.reading import Opsets
from samediff.interop.mappings import Unsupported

_OLDEST_OPSET = 7
_SHAPE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError)


@functools.lru_cache(maxsize=4096)
def schema_of(op_type: str, opset: int, domain: str) -> OpSchema | None:
    """The definition of an op that holds in an opset."""
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def completed(
    given: onnx.NodeProto, schema: OpSchema | None, outer: Mapping[str, AttributeProto]
) -> onnx.NodeProto:
    """The node with the defaults of its schema, and with references to `outer` attributes filled in."""
    defaults = {name: each.default_value for name, each in (schema.attributes if schema else {}).items()}
    attributes = {name: default for name, default in defaults.items() if default.type}
    if not attributes and not any(each.ref_attr_name for each in given.attribute):
        return given
    for each in given.attribute:
        if not each.ref_attr_name or each.ref_attr_name in outer:
            attributes[each.name] = outer[each.ref_attr_name] if each.ref_attr_name else each
    node = helper.make_node(
        given.op_type, given.input, given.output, domain=given.domain, overload=given.overload
    )
    for name, attribute in attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name
    return node


def require_conforming(schema: OpSchema, node: onnx.NodeProto) -> None:
    """Refuse inputs and attributes that this version of the op does not have, or lacks."""
    oldest = schema_of(schema.name, _OLDEST_OPSET, schema.domain)
    if not schema.domain and oldest and schema.since_version < oldest.since_version:
        raise Unsupported(f"its definition from before opset {_OLDEST_OPSET}; use onnx.version_converter")
    stated: dict[str, Any] = schema.attributes
    for each in node.attribute:
        if each.name not in stated:
            raise Unsupported(f"the attribute {each.name}")
        if each.type != int(stated[each.name].type):
            raise Unsupported(f"its attribute {each.name} must be of type {stated[each.name].type.name}")
    given = {each.name for each in node.attribute}
    if missing := [name for name, each in stated.items() if each.required and name not in given]:
        raise Unsupported(f"it lacks the attribute {', '.join(missing)}")
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise Unsupported(f"{len(node.input)} inputs")
    for name, formal in zip(
        node.input, itertools.chain(schema.inputs, itertools.cycle(schema.inputs[-1:])), strict=False
    ):
        if not name and formal.option != OpSchema.FormalParameterOption.Optional:
            raise Unsupported(f"it lacks the input {formal.name}")


def is_function(schema: OpSchema) -> bool:
    """Whether ONNX defines the op by other ops."""
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def function_of(
    schema: Any, node: onnx.NodeProto, types: Sequence[TensorType | None], opsets: Opsets
) -> onnx.FunctionProto:
    """The function that defines a node whose inputs have these types."""
    versions = sorted(schema.function_opset_versions or schema.context_dependent_function_opset_versions)
    version = max((each for each in versions if each <= opsets[schema.domain]), default=versions[0])
    if schema.has_function:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    call = onnx.NodeProto.FromString(node.SerializeToString())
    # Inside a function, an input that has a name may still have been left out by the caller.
    call.input[:] = [name if each else "" for name, each in zip(node.input, types, strict=True)]
    inputs = [(_type_proto(*each) if each else onnx.TypeProto()).SerializeToString() for each in types]
    try:
        data = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), inputs
        )
    except _SHAPE_ERRORS as error:
        raise Unsupported(str(error)) from None
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise Unsupported("ONNX has no definition for these inputs and attributes")
    return function


def relate_sizes(
    folding: Folding, schema: OpSchema, node: onnx.NodeProto, inputs: Sequence[Any], outputs: Sequence[Any]
) -> None:
    """Note which unknown sizes of a node's outputs equal which of its inputs."""
    unknown = {
        name: each.node
        for name, each in zip(node.output, outputs, strict=False)
        if isinstance(each, SDVariable) and None in each.shape
    }
    given = {name: each for name, each in zip(node.input, inputs, strict=True) if name}
    has_body = any(each.type == AttributeProto.GRAPH for each in node.attribute)
    if not unknown or has_body or not all(isinstance(each, SDVariable) for each in given.values()):
        return
    types = {name: _type_proto(folding.sizes(each.node), each.dtype) for name, each in given.items()}
    values = {name: folding.value(each.node) for name, each in given.items()}
    data = {name: onnx.numpy_helper.from_array(value) for name, value in values.items() if value is not None}
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
    except _SHAPE_ERRORS:  # it only adds to what is known; our own ops have accepted the inputs
        return
    for name, variable in unknown.items():
        dims = found[name].tensor_type.shape.dim if name in found else ()
        if len(dims) == len(variable.type.shape):
            folding.relate(
                variable, [int(dim.dim_param) if dim.dim_param[:1] == "-" else None for dim in dims]
            )


@functools.lru_cache(maxsize=1024)
def _type_proto(shape: tuple[int | None, ...], dtype: DType) -> onnx.TypeProto:
    sizes = [str(size) if is_symbol(size) else size for size in shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), sizes)
