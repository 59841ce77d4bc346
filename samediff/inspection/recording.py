"""Records when each kernel of a program runs, with JAX's profiler."""

import collections
import tempfile
import time
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import jax

_END = "end: "


class Span(NamedTuple):
    """One run of a kernel. The times are seconds, and `start` counts from that of the recording."""

    name: str
    start: float
    seconds: float


def timed(run: Callable[[], object]) -> float:
    """The seconds that `run` takes."""
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def record(run: Callable[[], object], module: str, kernels: Collection[str]) -> tuple[list[Span], float]:
    """The runs of these kernels of an HLO module during `run`, and the seconds that `run` took."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            seconds = timed(run)
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    spans, ends = [], collections.defaultdict(list)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "builtin type event_stats", DeprecationWarning)
        for line in (line for plane in data.planes for line in plane.lines):
            for event in line.events:
                if event.name.startswith(_END):
                    ends[event.name.removeprefix(_END)].append(event.start_ns / 1e9)
                    continue
                stats = dict(event.stats)
                # A loop, a branch or a call has an event around those of its kernels, but is not one of them.
                if stats.get("hlo_op") in kernels and stats.get("hlo_module") == module:
                    spans.append(Span(stats["hlo_op"], event.start_ns / 1e9, event.duration_ns / 1e9))
    return _until_ends(spans, ends), seconds


def without_overlap(spans: list[Span]) -> list[float]:
    """The seconds of each span, where a time in which several run is split evenly among them."""
    starts = [(span.start, False, n) for n, span in enumerate(spans)]
    ends = [(span.start + span.seconds, True, n) for n, span in enumerate(spans)]
    seconds, before = [0.0] * len(spans), 0.0
    running: set[int] = set()
    for moment, _, changing in sorted(starts + ends):
        for n in running:
            seconds[n] += (moment - before) / len(running)
        running ^= {changing}
        before = moment
    return seconds


def _until_ends(spans: list[Span], ends: dict[str, list[float]]) -> list[Span]:
    """On a CPU, a kernel's event closes once its work is handed to threads; another marks the real end."""
    counts = collections.Counter(span.name for span in spans)
    known = {name: iter(sorted(times)) for name, times in ends.items() if len(times) == counts[name]}
    return [
        span._replace(seconds=max(span.seconds, next(known[span.name]) - span.start))
        if span.name in known
        else span
        for span in sorted(spans, key=lambda span: span.start)
    ]
