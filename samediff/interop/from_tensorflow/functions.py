"""Mappings for TensorFlow 2's calls, conditionals, loops and lists."""

from typing import Any

from samediff.interop.from_tensorflow.importer import TensorFlowImporter
from samediff.interop.from_tensorflow.table import mapping


@mapping("PartitionedCall StatefulPartitionedCall", count="Tout")
def call(im: TensorFlowImporter, *arguments: Any, f: str) -> Any:
    return im.call(f, arguments)
