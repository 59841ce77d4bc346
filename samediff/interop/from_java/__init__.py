"""Reads the FlatBuffers files of Java's SameDiff."""
