"""Training: the configuration, the updaters, and the loop behind `fit`."""

from samediff.training.config import TrainingConfig
from samediff.training.history import History
from samediff.training.updaters import Adam, Sgd, Updater

__all__ = ["Adam", "History", "Sgd", "TrainingConfig", "Updater"]
