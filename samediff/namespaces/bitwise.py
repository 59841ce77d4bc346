"""The methods of `sd.bitwise`."""

from samediff.namespaces.binding import Namespace


class Bitwise(Namespace):
    """`sd.bitwise`: the bits of integers."""
