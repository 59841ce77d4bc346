"""Saving and loading: one safetensors file, with the graph as JSON in its metadata."""
