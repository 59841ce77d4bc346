"""What training remembers between calls."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array

from samediff.core.arrays import to_device
from samediff.core.errors import GraphError
from samediff.core.types import FLOAT32, HALVES, DType
from samediff.graph.graph import Graph
from samediff.graph.nodes import Variable
from samediff.training.config import TrainingConfig
from samediff.training.history import History
from samediff.training.updaters import Updater

# The kinds of state that belong to several variables together. The others are named after an updater.
OPTAX, PENDING = "optax", "pending"


def update_dtype(variable: Variable) -> DType:
    """The dtype in which a variable's update is computed. Adam's epsilon is 0 in float16."""
    return FLOAT32 if variable.type.dtype in HALVES else variable.type.dtype


def kind_of(updater: Any) -> str:
    """Updaters of one kind go on from each other's state."""
    return type(updater).__name__ if isinstance(updater, Updater) else OPTAX


class Kept(NamedTuple):
    """A tree of arrays, and what it was made for. Without that, the tree is a dict by path, from a file."""

    tree: Any
    maker: Hashable = None

    def by_path(self) -> dict[str, Array]:
        """The arrays, under their places in the tree."""
        if self.maker is None:
            return dict(self.tree)
        return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(self.tree)}


@dataclasses.dataclass
class Position:
    """How far a run of `fit` has come: all that `resume=True` needs besides the weights and the updaters."""

    history: History = dataclasses.field(default_factory=History)  # of the epochs that are over
    # What the listeners remember.
    memory: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    # The rest is of the epoch that is under way.
    batches: int = 0
    layout: dict[str, Any] = dataclasses.field(default_factory=dict)  # how its data was cut into batches
    shuffles: int = 0  # the shuffles before its own
    tally: dict[str, Any] = dataclasses.field(default_factory=dict)  # its losses and metrics so far


@dataclasses.dataclass
class TrainingState:
    """The configuration, the updaters' states, and the counters of the schedules.

    Each variable has a state of its own, with its own step count, so one that is added or unfrozen later
    starts as it would in a new run.
    """

    config: TrainingConfig | None = None
    kept: dict[tuple[str, tuple[Variable, ...]], Kept] = dataclasses.field(default_factory=dict)
    updates: int = 0
    epochs: int = 0
    position: Position | None = None
    # A configuration has replaced another since the last step, so a new run starts its schedules at 0.
    is_reconfigured: bool = False

    def configure(self, config: TrainingConfig) -> None:
        """Use `config` from now on, and forget the states of the kinds of updater that it does not have."""
        kinds = {kind_of(each.updater) for each in (config, *dict(config.groups).values()) if each.updater}
        kinds |= {PENDING} if config.accumulate > 1 else set()
        self.kept = {key: kept for key, kept in self.kept.items() if key[0] in kinds}
        self.is_reconfigured |= self.config is not None
        self.config = config

    def begin_run(self, *, is_resumed: bool = False) -> None:
        """Set the schedules' counters for steps that are about to be taken."""
        if self.is_reconfigured and not is_resumed:
            self.updates = self.epochs = 0
        self.is_reconfigured = False

    def required_config(self) -> TrainingConfig:
        """The configuration, which there must be."""
        if self.config is None and (self.updates or self.kept):
            raise GraphError(
                "The model has been trained, but has no configuration. One that holds code, such as an Optax "
                "transformation, is not saved. Pass it to sd.set_training_config again; its state was kept."
            )
        if self.config is None:
            raise GraphError("There is no updater. Call sd.set_training_config(TrainingConfig(Adam(1e-3))).")
        return self.config

    def recall(
        self, kind: str, variables: Sequence[Variable], maker: Hashable, new: Callable[[], Any]
    ) -> Any:
        """What was kept for these variables, if it has every array of `new()`, and else that."""
        kept = self.kept.get((kind, tuple(variables)))
        if kept is not None and kept.maker == maker:
            return kept.tree
        if kept is None and kind in (OPTAX, PENDING):  # some may have been frozen since
            wanted = set(variables)
            kept = next((v for key, v in self.kept.items() if key[0] == kind and wanted <= set(key[1])), None)
        if kept is not None:
            expected, arrays = jax.eval_shape(new), kept.by_path()
            types = {path: (x.shape, x.dtype) for path, x in Kept(expected, maker).by_path().items()}
            if types.items() <= {path: (x.shape, x.dtype) for path, x in arrays.items()}.items():
                return jax.tree.unflatten(jax.tree.structure(expected), [arrays[path] for path in types])
        return new()

    def move(self) -> None:
        """Put the updaters' states on JAX's default device."""
        self.kept = {
            key: kept._replace(tree=jax.tree.map(to_device, kept.tree)) for key, kept in self.kept.items()
        }

    def copy(self, old: Graph, new: Graph) -> "TrainingState":
        """The same state for the variables that a copy of the graph has taken over."""

        def is_taken_over(v: Variable) -> bool:
            return old.names.holds(v) and v.name in new.names and new.names[v.name].value is v.value

        kept = {
            (kind, tuple(new.names[v.name] for v in variables)): entry
            for (kind, variables), entry in self.kept.items()
            if all(map(is_taken_over, variables))
        }
        return dataclasses.replace(self, kept=kept)
