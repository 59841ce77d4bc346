"""Reads the text of a compiled XLA program."""

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence

import jax.numpy as jnp

from samediff.core.types import TensorType

_COMPUTATION = re.compile(r"(ENTRY )?%(\S+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_ARRAY = re.compile(r"\b(pred|(?:bf|[fsuc])\d+)\[([\d,]*)\]")
_CALLED = re.compile(r"\b(?:calls|to_apply|condition|body|\w+_computations?)=(\{.*?\}|%[^\s,]+)")
_NAME = re.compile(r"%([^\s,(){}]+)")
_DTYPE_PREFIXES = {"pred": "bool", "bf": "bfloat", "f": "float", "s": "int", "u": "uint", "c": "complex"}

CONTROL_FLOW = {"while", "conditional", "call"}
# These name memory, or order other instructions, and run nothing.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "after-all"}
FREE |= {"add-dependency", "domain"}


@dataclasses.dataclass(eq=False)
class Instruction:
    """One line of a computation. `path` holds its scopes, and is empty where XLA has lost them."""

    name: str
    opcode: str
    types: list[TensorType]
    operands: list["Instruction"]
    called: list[list["Instruction"]]
    path: str
    dimensions: tuple[int, ...] | None
    parameter: int | None
    users: list["Instruction"] = dataclasses.field(default_factory=list)

    @property
    def size(self) -> int:
        """The number of elements in its result."""
        return sum(math.prod(size or 0 for size in each.shape) for each in self.types)

    def fused(self) -> list["Instruction"]:
        """The instructions inside a fusion; for any other, itself."""
        if self.opcode != "fusion":
            return [self]
        return [each for inner in self.called[0] for each in inner.fused()]


def module_name(text: str) -> str:
    """The name that a profiler knows the program by."""
    return text[: text.index(",")].removeprefix("HloModule ")


def entry_computation(text: str) -> list[Instruction]:
    """The instructions that a program starts with, in order."""
    computations: dict[str, list[Instruction]] = {}
    by_name: dict[str, Instruction] = {}
    current: list[Instruction] = []
    entry = current
    for line in text.split("\n"):
        if header := _COMPUTATION.match(line):
            current = computations.setdefault(header[2], [])
            entry = current if header[1] else entry
        elif found := _INSTRUCTION.match(line):
            name, types, opcode, operands, attributes = found.groups("")
            path = re.search(r'op_name="(.*?)"', attributes)
            dimensions = re.search(r"\bdimensions=\{([\d,]*)\}", attributes)
            called = _NAME.findall(" ".join(_CALLED.findall(attributes)))
            by_name[name] = instruction = Instruction(
                name,
                opcode,
                [_tensor_type(*array) for array in _ARRAY.findall(types)],
                [by_name[operand] for operand in _NAME.findall(operands)],
                [computations.setdefault(callee, []) for callee in called],
                path[1] if path else "",
                _numbers(dimensions[1]) if dimensions else None,
                int(operands) if opcode == "parameter" else None,
            )
            for operand in instruction.operands:
                operand.users.append(instruction)
            current.append(instruction)
    return entry


def launched(computation: Sequence[Instruction], around: str = "") -> Iterator[tuple[Instruction, str]]:
    """Each instruction that runs as a kernel, with the path of the loop or branch that it is in."""
    for instruction in computation:
        if instruction.opcode in CONTROL_FLOW:
            for body in instruction.called:
                yield from launched(body, instruction.path or around)
        elif instruction.opcode not in FREE:
            yield instruction, around


def _tensor_type(element: str, sizes: str) -> TensorType:
    dtype = re.sub(r"[a-z]+", lambda prefix: _DTYPE_PREFIXES[prefix[0]], element)
    return TensorType(_numbers(sizes), jnp.dtype(dtype))


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in text.split(",") if number)
