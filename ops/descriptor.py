"""`OpDeclarationDescriptor`: what an op takes and gives when it is called by name."""

import dataclasses
import enum
import json
import typing
from collections.abc import Sequence
from typing import Any

from samediff.core.errors import ArgumentError
from samediff.core.types import BOOL, FLOAT32, INT32, DType, TensorType
from samediff.ops import registry
from samediff.ops.catalogue.binary import Broadcasting, Comparison, Logical
from samediff.ops.catalogue.conditions import IsNonDecreasing, IsNumericTensor
from samediff.ops.function import Field
from samediff.ops.inference import infer
from samediff.ops.layouts import GROUPS, VARIABLE, Argument
from samediff.ops.native import Entry, look_up
from samediff.ops.native.elementwise import SCALAR_FORMS
from samediff.ops.operands import Kind, Slot
from samediff.ops.registry import OpClass


class OpDeclarationType(enum.StrEnum):
    """ND4J's kinds of op declaration."""

    CUSTOM = "custom"  # works out its own output shapes
    OP = "op"  # elementwise, with no arguments
    CONFIGURABLE = "configurable"  # elementwise, with arguments
    REDUCTION = "reduction"
    BROADCASTABLE = "broadcastable"
    BROADCASTABLE_BOOL = "broadcastable_bool"
    BOOLEAN = "boolean"  # a test with one answer
    LIST = "list"  # works on a list of tensors
    LOGIC = "logic"  # control flow
    DIVERGENT = "divergent"  # feeds one of several outputs
    LEGACY = "legacy"  # takes a scalar operand as a T argument
    PLATFORM = "platform"  # a tuned form of another op


@dataclasses.dataclass(frozen=True)
class OpDeclarationDescriptor:
    """An op's signature in an `OpContext`.

    `n_in`, `n_out`, `t_args` and `i_args` count what is required, and are negative where a list of any
    length is taken. `optional_arg_names` are those that may be left out.
    """

    name: str
    n_in: int
    n_out: int
    t_args: int
    i_args: int
    in_arg_names: tuple[str, ...] = ()
    out_arg_names: tuple[str, ...] = ()
    t_arg_names: tuple[str, ...] = ()
    i_arg_names: tuple[str, ...] = ()
    b_arg_names: tuple[str, ...] = ()
    d_arg_names: tuple[str, ...] = ()
    optional_arg_names: tuple[str, ...] = ()
    inplace_able: bool = False
    op_declaration_type: OpDeclarationType = OpDeclarationType.CUSTOM

    def is_variable_input_size(self) -> bool:
        """Whether it takes any number of inputs."""
        return self.n_in < 0

    def is_variable_output_size(self) -> bool:
        """Whether the number of outputs depends on the arguments."""
        return self.n_out < 0

    def is_variable_t_argument_size(self) -> bool:
        """Whether it takes any number of T arguments."""
        return self.t_args < 0

    def is_variable_int_argument_size(self) -> bool:
        """Whether it takes any number of I arguments."""
        return self.i_args < 0

    def validate(self) -> None:
        """Raise an `ArgumentError` that lists whatever contradicts something else."""
        counted = {
            "n_in": self.in_arg_names,
            "n_out": self.out_arg_names,
            "t_args": self.t_arg_names,
            "i_args": self.i_arg_names,
        }
        problems = [] if self.name else ["it has no name"]
        for field, names in counted.items():
            count, required = getattr(self, field), [n for n in names if n not in self.optional_arg_names]
            if (count != len(required)) if count >= 0 else not names:
                problems.append(f"{field} is {count}, but the required names are {required}")
        given = [
            *self.in_arg_names,
            *self.t_arg_names,
            *self.i_arg_names,
            *self.b_arg_names,
            *self.d_arg_names,
        ]
        problems += [f"{name!r} is used twice" for name in dict.fromkeys(given) if given.count(name) > 1]
        problems += [
            f"{name!r} is optional, but no argument" for name in self.optional_arg_names if name not in given
        ]
        if self.n_out == 0:
            problems.append("it has no output")
        if self.inplace_able and not self.in_arg_names:
            problems.append("it runs in place, but has no input")
        if problems:
            raise ArgumentError(f"The descriptor of {self.name!r} is inconsistent: {'; '.join(problems)}.")

    def to_json(self) -> str:
        """Every field, as a JSON object."""
        return json.dumps(dataclasses.asdict(self))


def describe(op: str | OpClass) -> OpDeclarationDescriptor:
    """The descriptor of an op, given by our name, ND4J's name or its class."""
    entry = look_up(op)
    groups = {group: entry.layout.groups.get(group, ()) for group in GROUPS}
    names = {group: tuple(argument.name for argument in arguments) for group, arguments in groups.items()}
    n_out = _output_count(entry)
    return OpDeclarationDescriptor(
        name=entry.name,
        n_in=_count(groups["inputs"]),
        n_out=n_out,
        t_args=_count(groups["t"]),
        i_args=_count(groups["i"]),
        in_arg_names=names["inputs"],
        out_arg_names=("out", *(f"out:{index}" for index in range(1, n_out))),
        t_arg_names=names["t"],
        i_arg_names=names["i"],
        b_arg_names=names["b"],
        d_arg_names=names["d"],
        optional_arg_names=tuple(a.name for arguments in groups.values() for a in arguments if a.optional),
        inplace_able=can_run_in_place(entry.op_class),
        op_declaration_type=_declaration_type(entry),
    )


def can_run_in_place(op_class: OpClass) -> bool:
    """Whether it is elementwise, and has one result that keeps the dtype of the first input."""
    if not op_class.elementwise or any(field.kind is Kind.DTYPE for field in op_class.fields()):
        return False
    trial = _trial(op_class, FLOAT32) or _trial(op_class, INT32)
    return trial is None or trial[0][:1] == trial[1]  # each execution checks the real types too


def _trial(
    op_class: OpClass, dtype: DType, *, optional: bool = True
) -> tuple[tuple[TensorType, ...], tuple[TensorType, ...]] | None:
    """The types that go in and come out for square matrices, or None if it needs other inputs.

    `optional` says whether it is given its optional inputs too.
    """
    fields = [field for field in op_class.input_fields() if field.kind is not Kind.STATIC]
    fields = [field for field in fields if optional or not field.has_default]
    dtypes: dict[Kind | None, DType] = {Kind.CONDITION: BOOL, Kind.INDEX: INT32}
    inputs = tuple(TensorType((2, 2), dtypes.get(field.kind, dtype)) for field in fields)
    values = {field.name: _sample(field) for field in op_class.fields() if not field.has_default}
    values |= {field.name: (Slot(n),) if field.variadic else Slot(n) for n, field in enumerate(fields)}
    try:
        return inputs, infer(op_class(**values), inputs, (None,) * len(fields)).types
    except Exception:
        return None


def _sample(field: Field) -> Any:
    return typing.get_args(field.hint)[0] if typing.get_origin(field.hint) is typing.Literal else None


def _count(arguments: Sequence[Argument]) -> int:
    return VARIABLE if any(a.variadic for a in arguments) else sum(not a.optional for a in arguments)


def _output_count(entry: Entry) -> int:
    op_class = entry.op_class
    if entry.layout.outputs is not None:
        return entry.layout.outputs
    method = op_class.forward if op_class.defines("forward") else op_class.compose
    result = getattr(method, "__annotations__", {}).get("return")
    if typing.get_origin(result) is tuple:
        return VARIABLE if ... in typing.get_args(result) else len(typing.get_args(result))
    if not registry.defined_in(op_class):
        # A built-in op that gives one array or several is a `DifferentialFunction[Any]`.
        bases = getattr(op_class, "__orig_bases__", ())
        return VARIABLE if any(typing.get_args(base) == (Any,) for base in bases) else 1
    trial = _trial(op_class, FLOAT32, optional=False)  # there is no annotation to go by
    return VARIABLE if trial is None else len(trial[1])


def _declaration_type(entry: Entry) -> OpDeclarationType:
    op_class = entry.op_class
    if entry.name in SCALAR_FORMS:
        return OpDeclarationType.LEGACY
    if entry.is_control_flow():
        return OpDeclarationType.LOGIC
    if issubclass(op_class, IsNonDecreasing | IsNumericTensor):
        return OpDeclarationType.BOOLEAN
    if issubclass(op_class, Comparison | Logical):
        return OpDeclarationType.BROADCASTABLE_BOOL
    if issubclass(op_class, Broadcasting) and len(op_class.input_fields()) == 2:
        return OpDeclarationType.BROADCASTABLE
    if {"axis", "keepdims"} <= {field.name for field in op_class.fields()}:
        return OpDeclarationType.REDUCTION
    if not op_class.elementwise:
        return OpDeclarationType.CUSTOM
    has_arguments = any(entry.layout.groups.get(group) for group in "itbd")
    return OpDeclarationType.CONFIGURABLE if has_arguments else OpDeclarationType.OP
