"""Shows what the compiler made of a graph, and where the time goes."""
