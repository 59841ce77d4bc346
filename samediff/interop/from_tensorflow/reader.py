"""Reads a `GraphDef`, binary or text, into nodes and functions."""

import collections
import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from samediff.core.errors import FileFormatError
from samediff.interop.files import FREEZING, content_of, other_format
from samediff.interop.from_tensorflow.inlining import Function, inlined, output_name
from samediff.interop.from_tensorflow.schema import GraphDef
from samediff.interop.from_tensorflow.table import mapping
from samediff.interop.from_tensorflow.values import Decoder
from samediff.interop.mappings import Node, attribute_names

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Message

# Attributes that change how TensorFlow computes a result, but not the result.
_HINTS = {"use_locking", "use_cudnn_on_gpu", "validate_indices", "grad_a", "grad_b", "grad_x", "grad_y"}
_HINTS |= {"config", "config_proto", "executor_type", "parallel_iterations", "output_shapes", "index_type"}


def read_graph(source: Source) -> list[Node]:
    """The nodes of a graph, and those of the functions that it calls."""
    graph, decoder = _parsed(*_content(source)), Decoder()
    functions = {each.signature.name: _function(each, decoder) for each in graph.library.function}
    nodes = inlined(_tidied([_node(each, _graph_tensor, decoder) for each in graph.node]), functions)
    return _wired(nodes)


def _wired(nodes: list[Node]) -> list[Node]:
    """The nodes, checked to make each tensor once. An op that has no mapping makes whatever is read of it."""
    counts = collections.Counter(name for node in nodes for name in node.outputs)
    unknown: dict[str, list[str]] = {node.name: [] for node in nodes if node.op not in mapping.output_names}
    for node in nodes:
        if counts[node.name] > 1:
            raise FileFormatError(f"The graph has {counts[node.name]} tensors named {node.name!r}.")
        for name in (each for each in (*node.inputs, *node.after) if each not in counts):
            if name.partition(":")[0] not in unknown:
                raise FileFormatError(f"{node.name!r} reads {name!r}, which nothing defines.")
            unknown[name.partition(":")[0]].append(name)
    return [
        dataclasses.replace(node, outputs=[*node.outputs, *sorted(set(unknown.get(node.name, ())))])
        for node in nodes
    ]


def _tidied(nodes: list[Node]) -> list[Node]:
    """The nodes without what TensorFlow 2's freezing leaves around the loops and branches that it lowers."""
    makers = {node.name: node for node in nodes}
    read = {name for node in nodes for name in (*node.inputs, *node.after)}

    def awaited(name: str) -> Sequence[str]:
        node = makers.get(name)
        if node and node.op in ("Enter", "Merge", "Switch") and str(node.attributes.get("T")) == "variant":
            return ()  # a loop could not emit the rows of a list that all its ops seem to need
        # To wait for a Switch is not to wait for its first output, which exists in one branch only.
        return node.inputs if node and node.op == "Switch" else (name,)

    return [
        dataclasses.replace(node, after=[each for name in node.after for each in awaited(name)])
        for node in nodes
        if node.name in read or not node.name.startswith("unused_control_flow_input")
    ]


def _content(source: Source) -> tuple[bytes, str]:
    if isinstance(source, Message):
        return source.SerializeToString(), f"This {type(source).__name__}"
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and path.is_dir():
        raise FileFormatError(f"{path} is a folder, not a frozen graph. Is it a SavedModel? {FREEZING}")
    return content_of(source, "a path, bytes or a GraphDef"), str(path or "The data")


def _parsed(content: bytes, what: str) -> Any:
    graph = GraphDef()
    try:
        if re.match(rb"(\s|#[^\n]*\n)*(node|library|versions?)\s*[:{<]", content[:100_000]):
            text_format.Parse(content, graph)
        else:
            graph.ParseFromString(content)
    except (DecodeError, text_format.ParseError, ValueError, RecursionError) as error:
        detail = f" At line {error!s:.200}" if isinstance(error, text_format.ParseError) else ""
        hint = other_format(content) or detail
        raise FileFormatError(f"{what} is cut off or corrupt, or is no TensorFlow GraphDef.{hint}") from None
    if not graph.node:
        raise FileFormatError(f"{what} has no nodes, so it is no frozen graph.{other_format(content)}")
    return graph


def _node(proto: Any, tensor: Callable[[str], str], decoder: Decoder) -> Node:
    if not proto.name or not proto.op or not all(name.lstrip("^") for name in proto.input):
        raise FileFormatError(f"The node {proto.name!r} lacks its name, its op or the name of an input.")
    given = {key: decoder.attribute(value, proto.name) for key, value in proto.attr.items() if key[:1] != "_"}
    node = Node(
        proto.name,
        proto.op,
        [tensor(name) for name in proto.input if not name.startswith("^")],
        [output_name(proto.name, k) for k in range(mapping.output_count(proto.op, given))],
        given,
        after=[name[1:] for name in proto.input if name.startswith("^")],
    )
    # Capitalised attributes, such as T and N, repeat what the inputs show, unless the mapping asks for them.
    build = mapping.find(node)
    for key in set(given) - (attribute_names(build) or set()) if build else ():
        if key[:1].isupper() or key in _HINTS:
            del given[key]
    return node


def _graph_tensor(name: str) -> str:
    return name.removesuffix(":0")


def _function(proto: Any, decoder: Decoder) -> Function:
    ops = {node.name: node.op for node in proto.node_def}

    def tensor(name: str) -> str:
        """Inside a function, a tensor is `node:output:position in that output`, or else a parameter."""
        found = re.fullmatch(r"([^:]+):(\w+):(\d{1,9})", name)
        if not found:
            return _graph_tensor(name)
        node, output, position = found.groups()
        outputs = mapping.output_names.get(ops.get(node, "")) or [output]
        return output_name(node, outputs.index(output) + int(position)) if output in outputs else name

    results = {entry.key: tensor(entry.value) for entry in proto.ret}
    for output in proto.signature.output_arg:
        if not results.get(output.name):
            raise FileFormatError(f"The function {proto.signature.name!r} lacks its result {output.name!r}.")
    return Function(
        [parameter.name for parameter in proto.signature.input_arg],
        [_node(each, tensor, decoder) for each in proto.node_def],
        [results[output.name] for output in proto.signature.output_arg],
        [entry.value for entry in proto.control_ret],
    )
