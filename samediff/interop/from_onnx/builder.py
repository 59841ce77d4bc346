"""Builds the nodes of an ONNX graph, of its sub-graphs, and of the functions that they call."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from samediff.core.errors import FileFormatError
from samediff.core.types import FLOATS, NDArray
from samediff.graph.nodes import Variable
from samediff.graph.variable import SDVariable
from samediff.interop.from_onnx import schemas
from samediff.interop.from_onnx.folding import MAX_FOLDED, Folder
from samediff.interop.from_onnx.reading import Opsets, opsets_of, read_tensor
from samediff.interop.from_onnx.table import mapping, plain_domain, qualified, users_mappings
from samediff.interop.importer import Importer, Trainable, names_in
from samediff.interop.mappings import Build, Node, Unsupported

# Functions that call each other can make a small file stand for any number of ops.
MAX_DEPTH, MAX_INNER_NODES = 24, 200_000


@dataclasses.dataclass(frozen=True)
class Scope:
    """What a node's meaning depends on: the opsets, and the attributes of the function that it is in."""

    opsets: Opsets
    attributes: Mapping[str, AttributeProto] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnnxNode(Node):
    """A node whose `proto` has every attribute, also those that are left to their defaults."""

    proto: onnx.NodeProto
    scope: Scope
    schema: onnx.defs.OpSchema | None


@dataclasses.dataclass(frozen=True)
class Subgraph:
    """A graph in an attribute. Calling it builds its ops on the given inputs, and gives its outputs."""

    importer: "OnnxImporter"
    proto: onnx.GraphProto
    scope: Scope
    stored: dict[str, Any] = dataclasses.field(default_factory=dict)  # a loop may be built twice

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        graph, importer = self.proto, self.importer
        initialized = {tensor.name for tensor in graph.initializer}
        names = [each.name for each in graph.input if each.name not in initialized]
        if len(names) != len(inputs):
            raise FileFormatError(
                f"The body of {importer.node.name!r} has {len(names)} inputs, not {len(inputs)}."
            )
        with importer.body(dict(zip(names, inputs, strict=True))):
            importer.initialize(graph, self.stored)
            return importer.build_inner(graph.node, self.scope, [each.name for each in graph.output])


class OnnxImporter(Importer):
    """An importer that knows ONNX's schemas and functions, and folds the arithmetic on small constants."""

    node: OnnxNode

    def __init__(
        self,
        model: onnx.ModelProto,
        folder: Path | None,
        trainable: Trainable,
        *,
        seed: int | None,
        max_iterations: int | None,
    ) -> None:
        super().__init__(mapping, seed)
        self.folder = Folder()
        self.max_iterations = max_iterations
        self.has_seed = seed is not None
        self._named_weights = set(names_in(trainable))
        self._initializers: set[Variable] = set()
        self.statistics: set[Variable] = set()  # stored floats that are not learnt by gradient descent
        self._directory = folder
        self._functions = {(plain_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._inner_nodes = 0

    # What mappings use

    def fixed(self, value: Any) -> Any:
        """The values of a small input as Python numbers if they are the same in every call, or else None."""
        found = self.folder.value(value.node) if isinstance(value, SDVariable) else None
        return None if found is None else found.tolist()

    def setting(self, value: Any) -> Any:
        """An input that steers a shape: plain numbers if it is `fixed`, and else the variable."""
        found = self.fixed(value)
        return value if found is None else found

    def known(self, value: Any, what: str) -> NDArray:
        found = self.folder.value(value.node) if isinstance(value, SDVariable) else None
        return super().known(value, what) if found is None else found

    def wants(self, output: int) -> bool:
        """Whether the node names this output, or a later one."""
        return any(self.node.outputs[output:])

    def never_train(self, *values: SDVariable | None) -> None:
        """Keep the stored tensors behind these inputs from being taken for weights."""
        for value in values:
            variable = value.node if value is not None else None
            while variable and variable.producer and len(variable.producer.inputs) == 1:
                variable = variable.producer.inputs[0]
            self.statistics.update([variable] if variable else [])

    def expand(self, *inputs: Any) -> tuple[Any, ...]:
        """Build the node from the function that defines it."""
        node = self.node
        function = self._local_function(node.proto)
        if function is None:
            assert node.schema is not None
            present = [each.node.type if isinstance(each, SDVariable) else None for each in inputs]
            function = schemas.function_of(node.schema, node.proto, present, node.scope.opsets)
        if len(inputs) > len(function.input):
            raise Unsupported(f"{len(inputs)} inputs, where its function has {len(function.input)}")
        attributes = {each.name: each for each in (*function.attribute_proto, *node.proto.attribute)}
        if node.schema is None and (unknown := set(attributes) - _declared_attributes(function)):
            raise Unsupported(f"the attribute {', '.join(sorted(unknown))}")
        scope = Scope(node.scope.opsets | opsets_of(function.opset_import), attributes)
        with self.body(dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))):
            wanted = [name if used else "" for name, used in zip(function.output, node.outputs, strict=False)]
            return self.build_inner(function.node, scope, wanted)

    # Building

    def initialize(self, graph: onnx.GraphProto, stored: dict[str, Any]) -> None:
        """Define the graph's initializers. `stored` has those of them that have been made before."""
        for sparse in graph.sparse_initializer:
            with self.noting("Initializers", sparse.values.name, [sparse.values.name]):
                raise Unsupported("sparse ones")
        # PyTorch stores a factor such as attention's scale as a vector of one element.
        not_factors = {
            name for node in _with_inner_nodes(graph.node) if node.op_type not in ("Mul", "Div", "Pow") for name in node.input
        }
        for tensor in graph.initializer:
            with self.noting("Initializers", name := tensor.name, [name]):
                value = stored[name] if name in stored else read_tensor(tensor, self._directory)
                if isinstance(value, np.ndarray) and value.shape == (1,) and name not in not_factors:
                    value = value if name in self._named_weights else value.view(_Setting)
                self.define(name, value)
                if not self.values[name].node.literal:
                    stored[name] = self.values[name]
                    self._initializers.add(stored[name].node)

    def build_graph(self, protos: Iterable[onnx.NodeProto], scope: Scope) -> None:
        """Build nodes, which ONNX lists each after its inputs."""
        for proto in protos:
            with self.noting(qualified(proto.domain, proto.op_type), _name_of(proto), proto.output):
                self.build([self._node(proto, scope)])

    def build_inner(
        self, protos: Sequence[onnx.NodeProto], scope: Scope, outputs: list[str]
    ) -> tuple[Any, ...]:
        """Build the nodes of a body, and give its outputs."""
        self._inner_nodes += len(protos) + 1
        if len(self.values.maps) > MAX_DEPTH or self._inner_nodes > MAX_INNER_NODES:
            raise FileFormatError(
                f"The model's functions and sub-graphs are nested more than {MAX_DEPTH} deep, "
                f"call themselves, or expand to more than {MAX_INNER_NODES:,} nodes (at {self.node.name!r})."
            )
        self.build_graph(protos, scope)
        return tuple(map(self.value, outputs))

    def mapping(self, node: Node) -> Build:
        assert isinstance(node, OnnxNode)
        build = self._find(node)
        if node.schema and not users_mappings.find(node):
            schemas.require_conforming(node.schema, node.proto)
        return build

    def _find(self, node: OnnxNode) -> Build:
        if build := users_mappings.find(node) or (node.schema and self.table.find(node)):
            return build
        if self._local_function(node.proto) or (node.schema and schemas.is_function(node.schema)):
            return _expand
        raise Unsupported("no mapping")

    def run(self, build: Build, inputs: list[Any]) -> tuple[Any, ...]:
        names = self.sd._graph.names
        with names.collecting() as added:
            results = super().run(build, inputs)
        values = [self.folder.value(each.node) if isinstance(each, SDVariable) else None for each in results]
        if all(value is not None for value in values) and not any(
            v.producer and v.producer.op.has_effects() for v in added
        ):
            names.remove([v for v in added if (v.producer or v.literal) and names.holds(v)])
            return tuple(np.array(value).view(_Setting) for value in values)
        if self.node.schema:
            schemas.relate_sizes(self.folder, self.node.schema, self.node.proto, inputs, results)
        return results

    def define(self, name: str, value: Any) -> None:
        """Scalars and short lists of integers are settings, which rewrites and the compiler may rely on."""
        if name in self.values.maps[0]:
            raise FileFormatError(f"The tensor {name!r} is defined twice.")
        if isinstance(value, np.ndarray | np.generic):
            is_setting = value.size <= MAX_FOLDED and (value.dtype not in FLOATS or not value.ndim)
            if isinstance(value, _Setting) or (is_setting and name not in self._named_weights):
                literal = self.literal(name, np.asarray(value))
                self.values[name] = literal if self.is_in_body else literal.rename(name)
                return
        super().define(name, value)

    def weights(self) -> list[SDVariable]:
        """Initializers. Constant nodes hold masks and tables, but in a model without any, the weights."""
        found = [weight for weight in super().weights() if weight.node not in self.statistics]
        initializers = [weight for weight in found if weight.node in self._initializers]
        return initializers or found

    def note_unmapped(self, protos: Iterable[onnx.NodeProto], scope: Scope) -> None:
        """Add the unknown ops in bodies that were never reached, so that one error lists them all."""
        inner = [
            (function.node, scope.opsets | opsets_of(function.opset_import))
            for function in self._functions.values()
        ]
        for nodes, opsets in [(protos, scope.opsets), *inner]:
            for proto in _with_inner_nodes(nodes):
                bare = helper.make_node(
                    proto.op_type,
                    proto.input,
                    proto.output,
                    proto.name,
                    domain=proto.domain,
                    overload=proto.overload,
                )
                node = self._node(bare, Scope(opsets))
                with self.noting(node.op, node.name, ()):
                    self._find(node)

    def _local_function(self, proto: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((plain_domain(proto.domain), proto.op_type, proto.overload))

    def _node(self, given: onnx.NodeProto, scope: Scope) -> OnnxNode:
        domain = plain_domain(given.domain)
        version = scope.opsets.get(domain, 0)
        schema = None if self._local_function(given) else schemas.schema_of(given.op_type, version, domain)
        proto = schemas.completed(given, schema, scope.attributes)
        attributes = {each.name: self._attribute(each, scope) for each in proto.attribute}
        op = qualified(domain, given.op_type)
        return OnnxNode(
            _name_of(given),
            op,
            list(given.input),
            list(given.output),
            attributes,
            version,
            proto=proto,
            scope=scope,
            schema=schema,
        )

    def _attribute(self, attribute: AttributeProto, scope: Scope) -> Any:
        def converted(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(converted, value))
            if isinstance(value, onnx.TensorProto):
                return read_tensor(value, self._directory)
            if isinstance(value, onnx.GraphProto):
                return Subgraph(self, value, scope)
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        return converted(helper.get_attribute_value(attribute))


class _Setting(np.ndarray[Any, Any]):
    """An array that is known to be no weight."""


def _expand(importer: OnnxImporter, /, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
    return importer.expand(*inputs)


def _name_of(proto: onnx.NodeProto) -> str:
    return proto.name or next(filter(None, proto.output), proto.op_type)


def _declared_attributes(function: onnx.FunctionProto) -> set[str]:
    return {*function.attribute, *(each.name for each in function.attribute_proto)}


def _with_inner_nodes(protos: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for proto in protos:
        yield proto
        for attribute in proto.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _with_inner_nodes(graph.node)
