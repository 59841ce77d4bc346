"""Turns a graph into XLA executables: rewrites, lowering, feeds and the cache."""
