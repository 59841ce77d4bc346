"""Reads the files of Java's SameDiff."""

from samediff.interop.from_java import custom, legacy  # noqa: F401 (they fill the tables)
from samediff.interop.from_java.importer import import_java

__all__ = ["import_java"]
