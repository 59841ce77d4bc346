"""`Plan`, what `sd.explain` returns."""

import jax

from samediff.core.markup import Table
from samediff.display.report import Report, in_bytes
from samediff.inspection.jobs import Job, Segment


class Plan(Report):
    """What the compiler made of a call or a training step.

    `kernels` are the `GridDescriptor`s of all `segments`, in order. `rewrites` pairs each rule that was
    applied with the ops that it replaced, and `tuned` gives the class of each op's tuned lowering. `flops` is
    XLA's estimate, and `peak_memory` the bytes of the arguments, results and scratch of the largest segment.
    """

    def __init__(self, job: Job) -> None:
        programs = [part.compiled for part in job.parts if isinstance(part, Segment)]
        self.title = job.title
        self._texts = [program.as_text() or "" for program in programs]
        self.segments = len(programs)
        self.kernels = [kernel for text in self._texts for kernel in job.attribution.kernels(text)]
        self.rewrites = job.attribution.rewrites
        self.tuned = job.attribution.tuned
        self.flops = sum(map(_flops, programs))
        self.peak_memory, self.temporary_memory = map(max, zip((0, 0), *map(_memory, programs), strict=True))

    @property
    def has_backward(self) -> bool:
        """Whether it includes the backward pass of a training step."""
        return any(account.phase == "backward" for kernel in self.kernels for account, _ in kernel.shares)

    def hlo(self) -> str:
        """The text of the optimised program; with several segments, one after another."""
        return "\n".join(self._texts)

    def _heading(self) -> str:
        segments = f" in {self.segments} segments" if self.segments > 1 else ""
        return (
            f"{self.title}: {len(self.kernels):,} kernels{segments}, {self.flops:,} FLOPs (a loop's body "
            f"counts once), peak memory {in_bytes(self.peak_memory)} "
            f"({in_bytes(self.temporary_memory)} temporary)"
        )

    def _tables(self) -> list[Table]:
        return [
            [("rewrite", "replaces"), *((rule, ", ".join(names)) for rule, names in self.rewrites)],
            [("tuned lowering", "op"), *((chosen, name) for name, chosen in self.tuned.items())],
            [
                ("", "kernel", "result", "ops"),
                *((str(n), k.name, k.result, k.label) for n, k in enumerate(self.kernels, 1)),
            ],
        ]


def _flops(program: jax.stages.Compiled) -> int:
    """XLA gives -1 for a program whose cost it does not know."""
    return max(int((program.cost_analysis() or {}).get("flops", 0)), 0)


def _memory(program: jax.stages.Compiled) -> tuple[int, int]:
    """All bytes and the temporary ones. A result that overwrites an argument counts once."""
    stats = program.memory_analysis()
    assert stats is not None
    kept = stats.argument_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes
    return kept + stats.temp_size_in_bytes, stats.temp_size_in_bytes
