"""Times rivals in turns, so that a busy moment of the machine does not favour one of them."""

import functools
import math
import time
from collections.abc import Callable, Mapping

Repeater = Callable[[int], object]  # does a job the given number of times


def best_seconds(
    rivals: Mapping[str, Callable[[], object]], rounds: int, pause: float = 0.0
) -> dict[str, float]:
    """The shortest run of each function in `rivals`, after one run that is not timed."""
    times = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, function in rivals.items():
            time.sleep(pause)  # lets the previous rival's worker threads stop spinning
            started = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - started)
    return {name: min(seconds[1:]) for name, seconds in times.items()}


def seconds_per_job(
    rivals: Mapping[str, Repeater], seconds: float, rounds: int, pause: float
) -> dict[str, float]:
    """The time of one job of each rival, from the best of `rounds` runs that last about `seconds`."""
    counts = {name: _count_lasting(seconds, repeat) for name, repeat in rivals.items()}
    runs = {name: functools.partial(repeat, counts[name]) for name, repeat in rivals.items()}
    return {name: total / counts[name] for name, total in best_seconds(runs, rounds, pause).items()}


def _count_lasting(seconds: float, repeat: Repeater) -> int:
    """How many jobs take about `seconds`. It is a power of two, so that it divides into whole epochs."""
    count = 1
    # A short run is mostly fixed costs, so it would give too small a count.
    while (taken := best_seconds({"trial": functools.partial(repeat, count)}, 1)["trial"]) < seconds / 8:
        count *= 4
    return 2 ** max(0, round(math.log2(count * seconds / taken)))


def repeated(job: Callable[[], object]) -> Repeater:
    def repeat(count: int) -> None:
        for _ in range(count):
            job()

    return repeat


def print_row(*cells: str) -> None:
    """One row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
