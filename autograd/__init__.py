"""Automatic differentiation: a gradient is more graph."""
