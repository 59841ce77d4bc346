"""The methods of `sd.rnn`."""

from samediff.namespaces.binding import Namespace


class RNN(Namespace):
    """`sd.rnn`: recurrent layers and their cells."""
