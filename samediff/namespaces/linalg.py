"""The methods of `sd.linalg`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import linalg


class Linalg(Namespace):
    """`sd.linalg`: matrix products."""

    matmul = method(linalg.Matmul)
    mmul = method(linalg.Matmul)
