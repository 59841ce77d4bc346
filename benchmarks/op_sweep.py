"""Times each family of ops beside eager PyTorch, with NumPy arrays in and out. Run nothing else meanwhile."""

import argparse
import itertools
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import op_inputs
import torch
from op_cases import FAMILIES, Case
from timing import print_header, print_row, repeated, seconds_per_job

from samediff import SameDiff

Arrays = Sequence[np.ndarray]
Calls = dict[str, Callable[[], Arrays]]

SIZES = ("small", "large")
TOLERANCE = 2e-3  # of the norm of a whole result, since rounding can move a few elements across a kink
SECONDS, ROUNDS, PAUSE = 0.02, 3, 0.02
WORST = 10
COLUMNS = ("family", "op", "size", "pass", "samediff µs", "PyTorch µs", "PyTorch / samediff")


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind == "f"


def our_call(case: Case, arrays: Arrays, incoming: Arrays) -> Callable[[], Arrays]:
    """A call for the outputs, and given a gradient for each, for the gradients of the float inputs too."""
    sd = SameDiff(seed=0)
    feeds = [*arrays, *incoming]
    placeholders = [sd.placeholder(f"x{i}", array.shape, array.dtype) for i, array in enumerate(feeds)]
    inputs, grads = placeholders[: len(arrays)], placeholders[len(arrays) :]
    outputs = as_tuple(case.ours(sd, *inputs))
    if incoming:
        total = sum((output * grad).sum() for output, grad in zip(outputs, grads, strict=True))
        outputs += sd.grad(total, list(itertools.compress(inputs, map(is_float, arrays))))
    compiled = sd.compile(placeholders, outputs, training=True)
    return lambda: compiled(*feeds)


def torch_call(case: Case, arrays: Arrays, incoming: Arrays) -> Callable[[], Arrays]:
    """The same as `our_call`, in eager PyTorch."""
    floats = [index for index, array in enumerate(arrays) if is_float(array)]

    def forward() -> Arrays:
        return [output.numpy() for output in as_tuple(case.theirs(*map(torch.from_numpy, arrays)))]

    def with_backward() -> Arrays:
        inputs = [torch.from_numpy(array) for array in arrays]
        wanted = [inputs[index].requires_grad_() for index in floats]
        outputs = as_tuple(case.theirs(*inputs))
        grads = torch.autograd.grad(outputs, wanted, [torch.from_numpy(grad) for grad in incoming])
        return [result.detach().numpy() for result in outputs + grads]

    return with_backward if incoming else forward


def passes(case: Case, size: int) -> Iterator[tuple[str, Calls]]:
    """Both sides' calls for the forward pass, and for both passes if the op has a gradient."""
    op_inputs.restart()
    arrays = case.inputs(size)
    outputs = torch_call(case, arrays, [])()
    incoming = {"forward": []}
    if all(map(is_float, outputs)):
        incoming["forward + backward"] = [op_inputs.normal(*output.shape) for output in outputs]
    for title, grads in incoming.items():
        yield title, {"samediff": our_call(case, arrays, grads), "PyTorch": torch_call(case, arrays, grads)}


def require_agreement(case: Case, calls: Calls) -> None:
    for index, (ours, theirs) in enumerate(zip(calls["samediff"](), calls["PyTorch"](), strict=True)):
        assert ours.shape == theirs.shape, f"result {index} has the shapes {ours.shape} and {theirs.shape}"
        if not case.random:
            exact = theirs.astype("float64")
            error, norm = np.linalg.norm(ours - exact), np.linalg.norm(exact)
            allowed = TOLERANCE * norm if is_float(theirs) else 0
            assert error <= allowed, f"result {index}, of norm {norm:.3g}, differs by {error:.3g}"


def measure(case: Case, size: str, timed: bool) -> Iterator[tuple[float, list[str]]]:
    """Check each pass, and if it is `timed`, give its ratio and the last cells of its row."""
    for title, calls in passes(case, getattr(case, size)):
        require_agreement(case, calls)
        if timed:
            ours, theirs = seconds_per_job(
                {name: repeated(call) for name, call in calls.items()}, SECONDS, ROUNDS, PAUSE
            ).values()
            yield (
                theirs / ours,
                [title, f"{ours * 1e6:,.1f}", f"{theirs * 1e6:,.1f}", f"{theirs / ours:.2f}x"],
            )


def print_worst(rows: Sequence[tuple[float, list[str]]]) -> None:
    mean = statistics.geometric_mean(ratio for ratio, _ in rows)
    print(f"\nThe geometric mean is {mean:.2f}x; above 1 is in our favour. The worst ratios:")
    print_header(*COLUMNS)
    for _, cells in sorted(rows)[:WORST]:
        print_row(*cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"by default all of: {', '.join(FAMILIES)}")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--check-only", action="store_true", help="compare the results, and time nothing")
    options = parser.parse_args()
    if unknown := [family for family in options.families if family not in FAMILIES]:
        parser.error(f"no family is called {', '.join(unknown)}; --help lists them")

    if not options.check_only:
        print_header(*COLUMNS)
    rows, failures = [], []
    for family in options.families or FAMILIES:
        for case, size in itertools.product(FAMILIES[family], options.sizes):
            try:
                for ratio, cells in measure(case, size, timed=not options.check_only):
                    rows.append((ratio, [family, case.op, size, *cells]))
                    print_row(*rows[-1][1])
            except Exception as error:  # one broken op should not cost the rest of the sweep
                failures.append(f"{family}, {case.op}, {size}: {type(error).__name__}: {error}")
    if rows:
        print_worst(rows)
    if failures:
        sys.exit("\n".join(["\nThese failed:", *failures]))
    print("\nAll results agree.")


if __name__ == "__main__":
    main()
