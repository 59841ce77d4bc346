"""Ops that hold sub-graphs: conditionals and loops, and functions that are used many times."""
