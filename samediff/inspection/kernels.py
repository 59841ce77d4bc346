"""Traces each kernel of a compiled program back to the user's ops."""

import collections
import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from samediff.compiler.scopes import Mark, marks_in, op_kind
from samediff.graph.body import BodyOp
from samediff.graph.graph import Graph
from samediff.graph.nodes import SameDiffOp
from samediff.inspection import hlo
from samediff.inspection.hlo import Instruction
from samediff.ops.backward import Backward
from samediff.ops.grid_records import GridDescriptor, GridPointers

_REDUCTIONS = {"reduce", "reduce-window"}
_PRODUCTS = {"dot", "convolution"}
_CUSTOM = _PRODUCTS | {"custom-call", "sort", "gather", "scatter", "select-and-scatter", "fft", "map"}
_CUSTOM |= {"cholesky", "triangular-solve", "rng-bit-generator", "transpose", "reshape", "reverse", "pad"}
_CUSTOM |= {"concatenate", "slice", "dynamic-slice", "dynamic-update-slice"}
# What the reverse walk puts after the name of the op or variable that a record of its own serves.
_BACKWARD_SUFFIX = re.compile(r"(_bp|-sum|-seed|-mask)$")


class Account(NamedTuple):
    """Whose work something is. `phase` is "forward" or "backward" for an op, else "updater" or "other"."""

    phase: str
    op_name: str = ""


@dataclasses.dataclass(frozen=True)
class Kernel(GridDescriptor):
    """A kernel, under its `name` in the HLO. Each of its `pointers` is one XLA instruction.

    `shares` says which part of its work belongs to whom; they add up to 1.
    """

    name: str = ""
    shares: tuple[tuple[Account, float], ...] = ()

    @property
    def label(self) -> str:
        """The ops in it, and whether it is part of the update."""
        updates = any(account.phase == "updater" for account, _ in self.shares)
        return ", ".join([*self.op_names, *["(updater)"] * updates]) or "(other)"

    @property
    def result(self) -> str:
        """The types that it writes."""
        last = self.pointers[-1]
        return " ".join(f"{d}{list(s)}" for d, s in zip(last.output_dtypes, last.output_shapes, strict=True))


class Attribution:
    """Reads the kernels of programs made of `ops`, of which `backward` are a step's backward pass."""

    def __init__(
        self, graph: Graph, ops: Sequence[SameDiffOp], backward: Collection[SameDiffOp] = ()
    ) -> None:
        self.rewrites = list(dict.fromkeys(rewrite for op in _with_bodies(ops) for rewrite in op.rewrites))
        self.tuned: dict[str, str] = {}  # filled as kernels are read
        self._backward = {(op.name, isinstance(op.op, Backward)) for op in backward}
        self._user_kinds = {op.name: op_kind(op) for op in graph.ops()}
        # All records that a rewrite makes bear the name of the last op that it replaced.
        self._replaced: dict[str, list[str]] = collections.defaultdict(list)
        self._kinds: dict[str, set[str]] = collections.defaultdict(set)
        for op in _with_bodies(ops):
            self._replaced[op.name] += [name for rewrite in op.rewrites for name in rewrite.op_names]
            self._kinds[op.name].add(op_kind(op))

    def kernels(self, text: str) -> list[Kernel]:
        """The kernels in the HLO of a compiled program."""
        return [self._kernel(*found) for found in hlo.launched(hlo.entry_computation(text))]

    def _kernel(self, kernel: Instruction, around: str) -> Kernel:
        inside = [each for each in kernel.fused() if each.opcode not in hlo.FREE] or kernel.fused()
        # XLA shares equal constants among ops, so their broadcasts may bear the name of any.
        working = [each for each in inside if each.opcode != "broadcast" and _path(each)]
        paths: Mapping[Instruction, str] = {each: each.path for each in working}
        paths = paths or {kernel: _path(kernel) or _borrowed_path(kernel) or around}
        marks = [mark for path in paths.values() for mark in self._marks(path)]
        self.tuned |= {self._names(mark)[0]: mark.tuned for mark in marks if mark.tuned}
        names = dict.fromkeys(name for mark in marks for name in self._names(mark))
        work: collections.Counter[Account] = collections.Counter()
        for each in [each for each in paths if each.opcode in _PRODUCTS] or paths:
            counted = each.operands[0] if each.opcode in _REDUCTIONS else each
            work[self._account(paths[each])] += max(counted.size, 1)
        shares = tuple((account, amount / work.total()) for account, amount in work.items())
        return Kernel(len(inside), tuple(map(_pointers, inside)), tuple(names), kernel.name, shares)

    def _marks(self, path: str) -> list[Mark]:
        """JAX may repeat the scope of a forward op inside that of its gradient, which is left out."""
        marks = marks_in(path)
        return [mark for n, mark in enumerate(marks) if not any(_is_gradient_of(m, mark) for m in marks[:n])]

    def _names(self, mark: Mark) -> list[str]:
        """The user's ops that a record stands for, with the one that gets its time first.

        Of the ops that a rewrite has replaced, these are those of its own kind, and those that are gone.
        """
        suffix = "_bp" if mark.is_gradient and mark.name.endswith("_bp") else ""
        base = mark.name.removesuffix(suffix)
        replaced = {name: self._user_kinds.get(name) for name in self._replaced[base]}
        same = [name for name, kind in replaced.items() if kind == mark.kind]
        gone = [name for name, kind in replaced.items() if kind not in self._kinds[base]]
        return [name + suffix for name in [*(same or [base]), *gone]]

    def _account(self, path: str) -> Account:
        for mark in marks_in(path)[:1]:
            name = self._names(mark)[0]
            if (mark.name, mark.is_gradient) in self._backward:
                return Account("backward", _BACKWARD_SUFFIX.sub("", name))
            return Account("forward", name)
        return Account("updater" if "updater" in path.split("/") else "other")


def _is_gradient_of(gradient: Mark, forward: Mark) -> bool:
    return gradient.is_gradient and gradient.name == f"{forward.name}_bp"


def _with_bodies(ops: Sequence[SameDiffOp]) -> Iterator[SameDiffOp]:
    for op in ops:
        yield op
        for body in op.op.bodies() if isinstance(op.op, BodyOp) else ():
            yield from _with_bodies(body.ops)


def _path(instruction: Instruction) -> str:
    """Its scopes. A copy of an argument has only the argument's name, which says nothing."""
    return instruction.path if "/" in instruction.path else ""


def _borrowed_path(instruction: Instruction) -> str:
    """For an instruction that XLA has added, the path of the nearest one that reads its result."""
    waiting, seen = collections.deque([instruction]), {instruction}
    while waiting:
        source = waiting.popleft()
        for user in source.users:
            inner = user.called[0] if user.opcode == "fusion" else []
            entries = (each for each in inner if each.parameter == user.operands.index(source))
            if path := next(map(_borrowed_path, entries), "") or _path(user):
                return path
            if user not in seen:
                seen.add(user)
                waiting.append(user)
    return ""


def _pointers(instruction: Instruction) -> GridPointers:
    opcode, inputs = instruction.opcode, [each for operand in instruction.operands for each in operand.types]
    return GridPointers(
        opcode,
        "reduction" if opcode in _REDUCTIONS else "custom" if opcode in _CUSTOM else "elementwise",
        tuple(each.dtype for each in inputs),
        tuple(each.shape for each in inputs),
        tuple(each.dtype for each in instruction.types),
        tuple(each.shape for each in instruction.types),
        instruction.dimensions,
    )
