"""The graph: its records, its names, and the handles that users hold."""
