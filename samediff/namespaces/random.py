"""The methods of `sd.random`."""

from samediff.namespaces.binding import Namespace


class Random(Namespace):
    """`sd.random`: random draws."""
