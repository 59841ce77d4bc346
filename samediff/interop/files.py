"""The bytes of a model, and what to say if they are in another format than the importer's."""

import os
import re
from pathlib import Path

from samediff.core.errors import DTypeError

FREEZING = "Freeze it first, with TensorFlow's convert_variables_to_constants_v2."

_FORMATS = {
    rb"\x08\x01\x12": f"a SavedModel. {FREEZING}",
    rb"\x89HDF": f"an HDF5 file, as Keras writes. {FREEZING}",
    rb"PK\x03\x04": f"a zip archive, which must be unpacked, or a Keras model. {FREEZING}",
    rb"\x1f\x8b": "a gzip archive. Unpack it first.",
    rb"....TFL3": "a TensorFlow Lite model, which cannot be read. Freeze the model that it was made from.",
    rb"version https://git-lfs": "a pointer of Git LFS. Fetch the file itself with `git lfs pull`.",
    rb"\x08[\x03-\x1f][\x12\x3a]": "an ONNX model, which import_onnx reads.",
    rb'.{4}\0{4}\{"': "a safetensors file. If `save` wrote it, SameDiff.load reads it.",
}


def content_of(source: object, accepted: str) -> bytes:
    """The bytes themselves, or those at a path. `accepted` names all that the importer takes."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise DTypeError(f"Give {accepted}, not {type(source).__name__}.")
    return Path(source).read_bytes()


def other_format(content: bytes) -> str:
    """Sentences on what a file that could not be read seems to be, after a space, or else nothing."""
    found = (what for start, what in _FORMATS.items() if re.match(start, content, re.DOTALL))
    return next((f" It looks like {what}" for what in found), "")
