"""How an op's inputs and attributes are laid out as the positional lists of an `OpContext`."""

import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from samediff.core.errors import ArgumentError
from samediff.ops.function import Field, Run
from samediff.ops.operands import Kind
from samediff.ops.registry import OpClass

GROUPS = {"inputs": "inputs", "i": "I arguments", "t": "T arguments", "b": "B arguments", "d": "D arguments"}


class Argument(NamedTuple):
    """One named place in a list."""

    name: str
    optional: bool = False
    variadic: bool = False  # takes what the others leave
    static: bool = False  # an input whose values are read when compiling

    def __str__(self) -> str:
        return self.name + ("..." if self.variadic else "?" if self.optional else "")


@dataclass(frozen=True, eq=False)
class Layout:
    """The arguments of each group, and `build(run, op_class, **arguments)`, which computes the result."""

    groups: Mapping[str, Sequence[Argument]]
    build: Callable[..., Any]
    variable_outputs: bool = False
    keywords: Sequence[str] = ()  # what may be given by name instead

    def named(self, op_name: str, group: str, values: Sequence[Any]) -> dict[str, Any]:
        """Give the values of one group their names. Optional arguments are filled from the left."""
        arguments = self.groups.get(group, ())
        single = [argument for argument in arguments if not argument.variadic]
        spare = len(values) - sum(not argument.optional for argument in single)
        has_list = len(single) < len(arguments)
        if spare < 0 or (len(values) > len(single) and not has_list):
            expected = (
                f"the {GROUPS[group]} ({', '.join(map(str, arguments))})"
                if arguments
                else f"no {GROUPS[group]}"
            )
            raise ArgumentError(f"{op_name} takes {expected}, but was given {len(values)}.")
        rest, found = list(values), {}
        for argument in arguments:
            if argument.variadic:
                count = max(0, len(values) - len(single))
                if count or not argument.optional:
                    found[argument.name], rest = tuple(rest[:count]), rest[count:]
            elif not argument.optional or spare > 0:
                spare -= argument.optional
                found[argument.name] = rest.pop(0)
        return found


def parse_arguments(text: str) -> list[Argument]:
    """Read names that are marked with `?` for optional, `*` for a list and `!` for static."""
    return [Argument(word.rstrip("?*!"), "?" in word, "*" in word, "!" in word) for word in text.split()]


def layout_from_fields(op_class: OpClass) -> Layout:
    """The layout that follows the order of an op's fields. A list of integers goes after single ones."""
    groups: dict[str, list[Argument]] = {group: [] for group in GROUPS}
    choices = {}
    for field in op_class.fields():
        group, is_list = _place(field)
        if group is not None:
            groups[group].append(Argument(field.name, field.has_default, is_list))
        if typing.get_origin(field.hint) is typing.Literal:
            choices[field.name] = typing.get_args(field.hint)
    for group in "it":
        groups[group].sort(key=lambda argument: argument.variadic)
    # A field that takes an integer or a list gets a list of one as an integer.
    either = {field.name for field in op_class.fields() if int in typing.get_args(field.hint)}

    def build(run: Run, op_class: OpClass, /, **arguments: Any) -> Any:
        for name, value in arguments.items():
            if name in choices and type(value) is int:
                arguments[name] = decode(name, value, choices[name])
            elif name in either and isinstance(value, tuple) and len(value) == 1:
                arguments[name] = value[0]
        return run(op_class(**arguments))

    inputs = {argument.name for argument in groups["inputs"]}
    return Layout(groups, build, keywords=[f.name for f in op_class.fields() if f.name not in inputs])


def decode(name: str, code: int, choices: Sequence[Any]) -> Any:
    """The choice that an integer argument stands for."""
    if not 0 <= code < len(choices):
        listing = ", ".join(f"{number} for {choice}" for number, choice in enumerate(choices))
        raise ArgumentError(f"The argument {name} must be {listing}; not {code}.")
    return choices[code]


def _place(field: Field) -> tuple[str | None, bool]:
    """The group of a field, or None if no list can hold it, and whether it takes several values."""
    if field.kind is not None:
        special = {Kind.DTYPE: ("d", False), Kind.STATIC: ("i", True)}
        return special.get(field.kind, ("inputs", field.variadic))
    if typing.get_origin(field.hint) is typing.Literal:
        return "i", False
    parts = set(_parts(field.hint))
    group = next((group for kind, group in ((float, "t"), (int, "i"), (bool, "b")) if kind in parts), None)
    return group, bool(parts & {Sequence, tuple, list})


def _parts(hint: Any) -> Iterator[Any]:
    yield typing.get_origin(hint) or hint
    for part in typing.get_args(hint):
        if not isinstance(part, list):
            yield from _parts(part)
