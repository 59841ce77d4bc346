"""What training remembers between calls of `fit`, and its saved form."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from samediff.core import xla
from samediff.core.arrays import to_device
from samediff.core.errors import FileFormatError
from samediff.core.types import FLOAT32, HALVES, DType, NDArray
from samediff.graph.graph import Graph
from samediff.graph.nodes import Variable
from samediff.training.config import TrainingConfig
from samediff.training.updaters import UPDATERS, Updater


def update_dtype(variable: Variable) -> DType:
    """The dtype in which a variable's update is computed. Adam's epsilon is 0 in float16."""
    return FLOAT32 if variable.type.dtype in HALVES else variable.type.dtype


def state_types(updater: Updater, variable: Variable) -> Any:
    """The shapes and dtypes of an updater's state for one variable, as Optax arranges them."""
    with xla.tracing(wide=True):
        weights = jax.ShapeDtypeStruct(variable.type.shape, update_dtype(variable))
        return jax.eval_shape(updater.direction().init, weights)


@dataclasses.dataclass
class TrainingState:
    """The configuration, and the updater's state for each variable that has been trained.

    Each variable has a state of its own, with its own step count, so one that is added or unfrozen later
    starts as it would in a new run.
    """

    config: TrainingConfig | None = None
    updater_states: dict[Variable, Any] = dataclasses.field(default_factory=dict)

    def configure(self, config: TrainingConfig) -> None:
        """Use `config` from now on. The state is kept only for an updater of the same class."""
        if self.config is None or type(self.config.updater) is not type(config.updater):
            self.updater_states = {}
        self.config = config

    def copy(self, old: Graph, new: Graph) -> "TrainingState":
        """The same state for the variables that a copy of the graph has taken over."""
        copies = {
            v: new.names[v.name] for v in self.updater_states if old.names.holds(v) and v.name in new.names
        }
        states = {copy: self.updater_states[v] for v, copy in copies.items() if copy.value is v.value}
        return TrainingState(self.config, states)

    def encode(self, graph: Graph) -> tuple[Any, dict[str, NDArray]]:
        """The JSON data and the arrays that stand for this state in a file."""
        if self.config is None:
            return None, {}
        updater = self.config.updater
        if type(updater) not in UPDATERS.values():
            raise FileFormatError(f"The updater {updater} cannot be saved: only {list(UPDATERS)} can.")
        states = {v.name: state for v, state in self.updater_states.items() if graph.names.holds(v)}
        arrays = {
            _key(name, path): np.asarray(leaf)
            for name, state in states.items()
            for path, leaf in jax.tree.leaves_with_path(state)
        }
        settings = dataclasses.asdict(updater)
        return {"updater": type(updater).__name__, "settings": settings, "trained": list(states)}, arrays

    @staticmethod
    def decode(data: Any, arrays: Mapping[str, NDArray], graph: Graph) -> "TrainingState":
        """Undo `encode`."""
        if data is None:
            return TrainingState()
        updater = UPDATERS[data["updater"]](**data["settings"])

        def read(name: str) -> Any:
            def leaf(path: Any, expected: jax.ShapeDtypeStruct) -> jax.Array:
                array = arrays[_key(name, path)]
                if (array.shape, array.dtype) != (expected.shape, expected.dtype):
                    raise FileFormatError(f"The updater's state for {name!r} does not fit that variable.")
                return to_device(array)

            return jax.tree.map_with_path(leaf, state_types(updater, graph.names[name]))

        return TrainingState(
            TrainingConfig(updater), {graph.names[name]: read(name) for name in data["trained"]}
        )


def _key(name: str, path: Any) -> str:
    return f"updater{jax.tree_util.keystr(path)}/{name}"
