"""The loop over epochs behind `sd.fit`."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from samediff.compiler.session import Session
from samediff.core.errors import GraphError, NonFiniteError, RangeError, require_count
from samediff.core.types import NDArray
from samediff.graph.nodes import Variable
from samediff.training.data import Dataset
from samediff.training.diagnosis import explain_failure
from samediff.training.history import History
from samediff.training.loop import Loop
from samediff.training.state import TrainingState
from samediff.training.step import Carry, Step


def fit(
    session: Session,
    state: TrainingState,
    data: Mapping[Any, Any] | None,
    *,
    epochs: int,
    batch_size: int,
    shuffle: bool,
    progress: bool,
) -> History:
    """Train, and leave the graph with the result of the last sound step, however the run ends.

    The exception is bad data, which shows in the first epoch: then the whole call is undone.
    """
    require_count("epochs", epochs, minimum=0)
    require_count("batch_size", batch_size)
    run = _Run(session, state, data, batch_size)
    bar = tqdm(total=epochs * run.steps_per_epoch, unit="step") if progress else None
    try:
        for epoch in range(1, epochs + 1):
            if bar is not None:
                bar.set_description(f"epoch {epoch}/{epochs}", refresh=False)
            run.train_epoch(shuffle, bar)
    except (RangeError, NonFiniteError) as error:
        undone = not run.history.loss and (isinstance(error, RangeError) or not run.dataset.is_finite())
        kept = "as they were before this call" if undone else "those from before that step"
        error.args = (f"{error}\nTraining stopped at step {run.history.steps + 1}; the weights are {kept}.",)
        run.abandoned |= undone
        raise
    finally:
        run.commit()
        if bar is not None:
            bar.close()
    return run.history


class _Chunk(NamedTuple):
    """The steps of one device call."""

    loop: Loop
    rows: NDArray  # the numbers of the examples, [steps, examples]
    batches: list[NDArray]
    whole: Mapping[Variable, NDArray]


class _Run:
    """One call of `fit`. It works on copies, so the graph changes only in `commit`."""

    def __init__(
        self, session: Session, state: TrainingState, data: Mapping[Any, Any] | None, batch_size: int
    ) -> None:
        if state.config is None:
            raise GraphError("There is no updater. Call sd.set_training_config(TrainingConfig(Adam(1e-3))).")
        self.session, self.graph, self.state = session, session.graph, state
        self.rate = state.config.updater.learning_rate
        any_rate = dataclasses.replace(state.config.updater, learning_rate=1.0)
        self.step = session.cached(Step, self.graph.losses(), self.graph.trainable(), any_rate)
        self.dataset = Dataset(self.graph, self.step.program, data)
        self.randomness = dataclasses.replace(self.graph.randomness)
        self.history = History()
        self.abandoned = False
        with self.step.program.tracing():
            self.carry: Carry = _copy(self.step.first_carry(state.updater_states))
        full, rest = divmod(self.dataset.size, batch_size)
        # The last, partial batch has a shape and so a loop of its own.
        self.parts = [(steps, size) for steps, size in ((full, batch_size), (1, rest)) if steps and size]
        self.steps_per_epoch = sum(steps for steps, _ in self.parts)
        signatures = [self.dataset.signature(size, self.dataset.whole) for _, size in self.parts]
        self.loops = [
            None if self.step.sizing else session.cached(Loop, self.step, signature, steps > 1)
            for (steps, _), signature in zip(self.parts, signatures, strict=True)
        ]

    def train_epoch(self, shuffle: bool, bar: Any) -> None:
        """Take every step of one epoch, and note its loss."""
        size = self.dataset.size
        chunks = self._chunks(self.randomness.next_order(size) if shuffle and size > 1 else np.arange(size))
        chunk = next(chunks, None)
        reports = []
        while chunk is not None:
            loop, rows, batches, whole = chunk
            with _uninterrupted():
                started = time.perf_counter()
                self.abandoned = True  # the carry is donated, and is lost if the device fails
                outcome = loop.launch(
                    self.carry, batches, len(rows), whole, self.rate, self.randomness.words()
                )
                chunk = None if self.step.sizing else next(chunks, None)  # filled while the device works
                done = int(np.asarray(outcome.done))
                self.carry, self.abandoned = outcome.carry, False
                self.history.steps += done
                self.randomness.draws += done * loop.random.used
            if done < len(rows):
                explain_failure(self.step, self._given(rows[done]), self.randomness.words(), rows[done])
            loop.pace(done, time.perf_counter() - started)
            reports.append(np.asarray(outcome.reports)[:done])
            if bar is not None:
                bar.set_postfix(
                    loss=f"{self.step.objective.combine(np.concatenate(reports)):.4g}", refresh=False
                )
                bar.update(done)
            chunk = chunk or next(chunks, None)  # sizes depend on the weights that the last step has left
        self.history.loss.append(self.step.objective.combine(np.concatenate(reports)))

    def commit(self) -> None:
        """Store the state in the graph."""
        if self.abandoned:
            return
        with _uninterrupted():
            for variable, value in self.step.values(self.carry).items():
                variable.value = value
            self.state.updater_states.update(zip(self.step.trained, self.carry.updater_states, strict=True))
            self.graph.randomness = self.randomness

    def _chunks(self, order: NDArray) -> Iterator[_Chunk]:
        for (steps, examples), known_loop in zip(self.parts, self.loops, strict=True):
            rows, order = order[: steps * examples].reshape(steps, examples), order[steps * examples :]
            while len(rows):
                loop, whole = (known_loop, self.dataset.whole) if known_loop else self._sized_for(rows[0])
                taken, rows = rows[: loop.steps_per_call], rows[loop.steps_per_call :]
                yield _Chunk(loop, taken, loop.staging.fill(self.dataset, taken), whole)

    def _sized_for(self, rows: NDArray) -> tuple[Loop, dict[Variable, NDArray]]:
        """The step for the sizes that these examples lead to, and the values that decide them."""
        sizing, given = self.step.sizing, self._given(rows)
        assert sizing is not None
        stored, fed = (
            [given[v] for v in part] for part in (sizing.program.stored, sizing.program.placeholders)
        )
        values, _, drew = sizing.run(stored, fed, self.randomness)
        whole = self.dataset.whole | dict(zip(sizing.program.outputs, map(np.asarray, values), strict=True))
        loop = self.session.cached(Loop, self.step, self.dataset.signature(len(rows), whole), False)
        loop.random.used |= drew
        return loop, whole

    def _given(self, rows: NDArray) -> dict[Variable, Any]:
        """The value of every source of the next step, if it takes these examples."""
        given: dict[Variable, Any] = {variable: variable.value for variable in self.step.fixed}
        given |= self.step.values(self.carry) | self.dataset.whole
        return given | {placeholder: array[rows] for placeholder, array in self.dataset.batched.items()}


@jax.jit
def _copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until the block is over."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[tuple[Any, ...]] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
