"""Reads frozen TensorFlow graphs."""

# Each of these modules adds its mappings to the table.
from samediff.interop.from_tensorflow import (  # noqa: F401
    arithmetic,
    arrays,
    images,
    indexing,
    lists,
    matrices,
    networks,
    reductions,
    signal,
    sources,
)
from samediff.interop.from_tensorflow.importer import import_tensorflow
from samediff.interop.from_tensorflow.table import mapping as tensorflow_mapping

__all__ = ["import_tensorflow", "tensorflow_mapping"]
