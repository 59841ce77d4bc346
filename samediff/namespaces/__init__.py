"""The op methods: `sd.<op>`, `sd.math`, `sd.nn` and the other namespaces."""

from samediff.namespaces.base import BaseOps
from samediff.namespaces.bitwise import Bitwise
from samediff.namespaces.cnn import CNN
from samediff.namespaces.image import Image
from samediff.namespaces.linalg import Linalg
from samediff.namespaces.loss import Losses
from samediff.namespaces.math import Math
from samediff.namespaces.nn import NN
from samediff.namespaces.random import Random
from samediff.namespaces.rnn import RNN
from samediff.namespaces.signal import Signal

__all__ = ["CNN", "NN", "RNN", "BaseOps", "Bitwise", "Image", "Linalg", "Losses", "Math", "Random", "Signal"]
