"""`TrainingConfig`."""

from dataclasses import dataclass

from samediff.core.errors import DTypeError
from samediff.training.updaters import Updater


@dataclass(frozen=True)
class TrainingConfig:
    """How `fit` trains. It is saved with the graph."""

    updater: Updater

    def __post_init__(self) -> None:
        if not isinstance(self.updater, Updater):
            raise DTypeError(f"The updater must be one such as Adam(1e-3) or Sgd(0.1), not {self.updater!r}.")
