"""The methods of `sd.image`."""

from samediff.namespaces.binding import Namespace


class Image(Namespace):
    """`sd.image`: resizing, cropping and colour."""
