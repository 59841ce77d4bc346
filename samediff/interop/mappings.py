"""The ops of another format, and the functions that build each of them from ours."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from samediff.ops import registry
from samediff.ops.foreign import FOREIGN_NAMES
from samediff.ops.registry import OpClass

# Called as `build(importer, *inputs, **attributes)`. It gives a variable or an array for each output.
Build: TypeAlias = Callable[..., Any]
B = TypeVar("B", bound=Build)
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Node:
    """One op of another format. An input or output that is left out has the name ""."""

    name: str
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    version: int = 0
    after: Sequence[str] = ()  # tensors that must be computed first, though they are no inputs


class Unsupported(Exception):
    """Raised by a mapping for a setting that it cannot build. The message names that setting."""


def chosen(what: str, setting: Any, choices: Mapping[Any, T]) -> T:
    """What one of the `choices` of an attribute stands for. Any other setting is refused."""
    if setting not in choices:
        raise Unsupported(f"{what}={setting!r}")
    return choices[setting]


class Table:
    """The mappings of one format, by op name and version.

    A mapping's positional parameters are the op's inputs, and its keyword-only parameters are the op's
    attributes, with their defaults. So an attribute that it does not name is refused, never ignored.
    """

    def __init__(self, library: str) -> None:
        self.library = library
        self._builds: dict[str, dict[int, Build]] = {}

    def __call__(self, names: str, since: int = 0) -> Callable[[B], B]:
        """Make a function the mapping of the ops in `names`, from the version `since` on."""

        def register(build: B) -> B:
            for name in names.split():
                self._builds.setdefault(name, {})[since] = build
            return build

        return register

    def __iter__(self) -> Iterator[str]:
        return iter(self._builds)

    def one_to_one(self, names: str, since: int = 0) -> None:
        """Map ops that have no attributes by our `onnx_name` or `tensorflow_name`."""
        for name in names.split():
            self(name, since)(functools.partial(_apply, self.counterpart(name)))

    def counterpart(self, name: str) -> OpClass:
        """The only op of ours that has this name in the library."""
        column = self.library.lower()
        (ours,) = (ours for ours, names in FOREIGN_NAMES.items() if getattr(names, column) == name)
        return registry.find_op(ours)

    def find(self, node: Node) -> Build | None:
        """The mapping for the node's op and version."""
        builds = self._builds.get(node.op, {})
        since = max((since for since in builds if since <= node.version), default=None)
        return None if since is None else builds[since]


def _apply(op_class: OpClass, importer: Any, /, *inputs: Any) -> Any:
    return importer.sd.apply(op_class(*inputs))


@functools.cache
def attribute_names(build: Build) -> frozenset[str] | None:
    """The attributes that a mapping takes, or None if it takes any."""
    parameters = inspect.signature(build).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return None
    return frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
