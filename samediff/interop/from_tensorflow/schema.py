"""The `GraphDef` class: tensorboardX's, with what TensorFlow has added since, such as functions."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tensorboardX.proto import graph_pb2

_PACKAGE = "tensorboardX"
_Field = descriptor_pb2.FieldDescriptorProto

# Each field is `name=number:type`, and a star marks a repeated one. Many are never read, but the text
# format refuses a field that is not declared. A map is declared as the list of entries that it is stored as.
_FIELDS = {
    "GraphDef": "library=2:Library",
    "NodeDef": "experimental_debug_info=6:DebugInfo experimental_type=7:FullType",
    "TensorProto": "uint32_val=16:uint32* uint64_val=17:uint64*",
    "AttrValue.ListValue": "func=9:NameAttrList*",
    "Library": "function=1:Function* gradient=2:Gradient* registered_gradients=3:Gradient*",
    "Gradient": "function_name=1:string gradient_func=2:string registered_op_type=3:string",
    "Function": "signature=1:Signature node_def=3:NodeDef* ret=4:Result* attr=5:Attribute* "
    "control_ret=6:Result* arg_attr=7:ArgumentEntry* resource_arg_unique_id=8:ResourceEntry*",
    "Signature": "name=1:string input_arg=2:Argument* output_arg=3:Argument* description=6:string "
    "is_stateful=17:bool control_output=20:string* is_distributed_communication=21:bool",
    "Argument": "name=1:string description=2:string type=3:DataType handle_data=7:Handle* "
    "experimental_full_type=17:FullType",
    "Handle": "dtype=1:DataType shape=2:TensorShapeProto",
    "Result": "key=1:string value=2:string",
    "Attribute": "key=1:string value=2:AttrValue",
    "Attributes": "attr=1:Attribute*",
    "ArgumentEntry": "key=1:uint32 value=2:Attributes",
    "ResourceEntry": "key=1:uint32 value=2:uint32",
    "DebugInfo": "original_node_names=1:string* original_func_names=2:string*",
    "FullType": "type_id=1:FullTypeId args=2:FullType* s=3:string i=4:int64",
}
_FULL_TYPES = (
    "UNSET VAR ANY PRODUCT NAMED FOR_EACH CALLABLE TENSOR ARRAY OPTIONAL LITERAL ENCODED SHAPE_TENSOR BOOL "
    "UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 HALF FLOAT DOUBLE BFLOAT16 COMPLEX64 COMPLEX128 "
    "STRING DATASET RAGGED ITERATOR MUTEX_LOCK LEGACY_VARIANT"
)
_ENUM_VALUES = {
    "DataType": {"DT_VARIANT": 21, "DT_UINT32": 22, "DT_UINT64": 23},
    "FullTypeId": {f"TFT_{name}": number for number, name in enumerate(_FULL_TYPES.split())},
}


def _extended_graph_def() -> Any:
    """The class, in a pool of its own, so that tensorboardX's classes stay as they are."""
    schema = descriptor_pb2.FileDescriptorProto(name="graph.proto", package=_PACKAGE, syntax="proto3")
    files = [graph_pb2.DESCRIPTOR]
    for file in files:
        files += [needed for needed in file.dependencies if needed not in files]
        part = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        schema.message_type.extend(part.message_type)
        schema.enum_type.extend(part.enum_type)
    for name, values in _ENUM_VALUES.items():
        enum = _entry(schema.enum_type, name)
        for key, number in values.items():
            _entry(enum.value, key).number = number
    for path, fields in _FIELDS.items():
        outer, _, inner = path.partition(".")
        message = _entry(schema.message_type, outer)
        for text in fields.split():
            _declare(_entry(message.nested_type, inner) if inner else message, text)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.GraphDef"))


def _entry(entries: Any, name: str) -> Any:
    """The declaration of this name, which is added if there is none."""
    return next((entry for entry in entries if entry.name == name), None) or entries.add(name=name)


def _declare(message: Any, text: str) -> None:
    name, number, kind = text.rstrip("*").replace("=", ":").split(":")
    field = _entry(message.field, name)
    field.number = int(number)
    field.label = _Field.LABEL_REPEATED if text.endswith("*") else _Field.LABEL_OPTIONAL
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if kind in _ENUM_VALUES else _Field.TYPE_MESSAGE
        field.type_name = f".{_PACKAGE}.{kind}"


GraphDef = _extended_graph_def()
