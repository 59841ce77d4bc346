"""A graph as a tree of scopes, and the choice of which to open so that a picture stays readable."""

import collections
import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from samediff.core.errors import UnknownNameError, suggest
from samediff.graph.graph import Graph
from samediff.graph.nodes import Region, SameDiffOp, Variable, VariableType

Item: TypeAlias = SameDiffOp | Variable  # an op, or a variable that no op makes
_Path: TypeAlias = tuple[str | Region, ...]
_MAX_DEPTH = 16
_RUNS = 12


@dataclass(eq=False)
class Scope:
    """A name scope, a layer, a fused op or a run of neighbours. The last two have no `name`."""

    name: str
    label: str
    children: list["Scope | Item"] = field(default_factory=list)

    def items(self) -> Iterator[Item]:
        """All that is inside, at any depth."""
        for child in self.children:
            yield from child.items() if isinstance(child, Scope) else (child,)

    def scopes(self) -> Iterator["Scope"]:
        """Itself and all scopes inside, each before its own."""
        yield self
        for child in self.children:
            yield from child.scopes() if isinstance(child, Scope) else ()


def item_of(variable: Variable) -> Item:
    """What stands for a variable in the tree."""
    return variable.producer or variable


def elements(items: Iterable[Item], kind: VariableType) -> int:
    """How many numbers the stored values of one kind hold."""
    return sum(item.value.size for item in items if isinstance(item, Variable) and item.kind is kind)


def scope_tree(graph: Graph) -> Scope:
    """The scopes of a graph, with a stored value just before the first op that uses it."""
    ops = graph.ops()
    sources = [v for v in graph.names.variables() if not v.producer and not v.literal]
    paths = _paths(ops, sources)
    root = Scope("", "")
    scopes: dict[_Path, Scope] = {(): root}

    def scope_at(path: _Path) -> Scope:
        if path not in scopes:
            outer, last = scope_at(path[:-1]), path[-1]
            is_named = isinstance(last, str)
            scopes[path] = Scope(
                f"{outer.name}/{last}".strip("/") * is_named, str(last) if is_named else "fused"
            )
            outer.children.append(scopes[path])
        return scopes[path]

    used: list[Item] = [item for op in ops for item in (*op.needed, op) if item in paths]
    for item in dict.fromkeys([*used, *sources]):
        scope_at(paths[item]).children.append(item)
    return root


def _paths(ops: Sequence[SameDiffOp], sources: Sequence[Variable]) -> dict[Item, _Path]:
    items: list[Item] = [*sources, *ops]
    names = {item: tuple(filter(None, item.name.split("/"))) for item in items}
    scopes = {name[:end] for name in names.values() for end in range(1, min(len(name), _MAX_DEPTH))}
    # A layer's output bears the name of the layer's scope.
    paths: dict[Item, _Path] = {
        item: name if name in scopes else name[:-1][:_MAX_DEPTH] for item, name in names.items()
    }
    users: dict[Item, list[SameDiffOp]] = collections.defaultdict(list)
    fused: dict[Region, list[SameDiffOp]] = collections.defaultdict(list)
    for op in ops:
        for variable in op.inputs:
            users[item_of(variable)].append(op)
        if op.region:
            fused[op.region].append(op)
    _draw_in_strays(ops, paths, users)
    for region, members in fused.items():
        paths |= dict.fromkeys(members, (*_shared(paths[op] for op in members), region))
    with_ops = {paths[op][:end] for op in ops for end in range(1, len(paths[op]) + 1)}
    for source in sources:
        # The weights of an imported model are rarely named after the scopes of its ops.
        if source.value is not None and users[source] and paths[source] not in with_ops:
            paths[source] = tuple(
                part for part in _shared(map(paths.__getitem__, users[source])) if isinstance(part, str)
            )
    return paths


def _draw_in_strays(
    ops: Sequence[SameDiffOp], paths: dict[Item, _Path], users: Mapping[Item, list[SameDiffOp]]
) -> None:
    """Move each unnamed op that lies between ops of one scope into it. Importers add many such ops."""
    strays = [op for op in ops if op.outputs[0].generated_name]
    behind: dict[Item, list[_Path]] = {op: [paths[op]] for op in ops}
    ahead = dict(behind)
    for op in strays:
        inputs = (item_of(v) for v in op.inputs if v.value is None)
        found = [path for item in inputs for path in behind.get(item, [()])]
        behind[op] = [_shared(found)] if found else []
    for op in reversed(strays):
        ahead[op] = [_shared(ahead[user][0] for user in users[op])]
        between = _shared(behind[op] + ahead[op])
        if between[: len(paths[op])] == paths[op]:
            paths[op] = between


def _shared(paths: Iterable[_Path]) -> _Path:
    columns = zip(*paths, strict=False)
    return tuple(column[0] for column in itertools.takewhile(lambda parts: len(set(parts)) == 1, columns))


def open_scopes(root: Scope, expand: Collection[str], max_boxes: int | None) -> set[Scope]:
    """The scopes to open: those that lead to `expand`, and then as many as fit, the largest first."""
    if max_boxes is None:
        return set(root.scopes())
    wanted = _named(root, expand)
    opened: set[Scope] = set()
    boxes, waiting = 1, collections.deque([root])
    while waiting:
        scope = waiting.popleft()
        if scope is root or any(each in wanted for each in (*scope.scopes(), *scope.items())):
            if len(scope.children) > max(2 * max_boxes, 2 * _RUNS):
                scope.children = _in_runs(scope.children)
            opened.add(scope)
            boxes += len(scope.children) - 1
            waiting += _inner([scope])
    groups = _alike(each for each in _inner(s for s in root.scopes() if s in opened) if each not in opened)
    while groups:
        groups.sort(key=lambda group: group[0])
        _, group = groups.pop()
        added = sum(len(scope.children) - 1 for scope in group)
        if not added or boxes + added <= max_boxes:
            opened.update(group)
            boxes += added
            groups += _alike(_inner(group))
    return opened


def _alike(scopes: Iterable[Scope]) -> list[tuple[int, list[Scope]]]:
    """Groups of scopes whose names differ only in their numbers, which open together, with their sizes."""
    groups: dict[str, list[Scope]] = collections.defaultdict(list)
    for scope in scopes:
        groups[re.sub(r"_?\d+", "", scope.name)].append(scope)
    return [(sum(1 for scope in group for _ in scope.items()), group) for group in groups.values()]


def _inner(scopes: Iterable[Scope]) -> list[Scope]:
    return [child for scope in scopes for child in scope.children if isinstance(child, Scope)]


def _named(root: Scope, names: Collection[str]) -> set[Scope | Item]:
    everything: list[Scope | Item] = [*root.items(), *root.scopes()]
    known = {each.name.strip("/"): each for each in everything}
    for name in names:
        if name.strip("/") not in known:
            raise UnknownNameError(f"The graph has no scope or op named {name!r}.{suggest(name, known)}")
    return {known[name.strip("/")] for name in names}


def _in_runs(children: list[Scope | Item]) -> list[Scope | Item]:
    """Groups of neighbours, for a scope that has too many children to show. A few placeholders stay out."""
    fed = [c for c in children if isinstance(c, Variable) and c.kind is VariableType.PLACEHOLDER][:_RUNS]
    rest = [child for child in children if child not in fed]
    length = math.ceil(len(rest) / _RUNS)
    runs = [rest[start : start + length] for start in range(0, len(rest), length)]
    return [*fed, *(Scope("", f"{label_of(run[0])} … {label_of(run[-1])}", run) for run in runs)]


def label_of(part: Scope | Item) -> str:
    """A name without its scopes."""
    return part.label if isinstance(part, Scope) else part.name.rstrip("/").rpartition("/")[2] or part.name
