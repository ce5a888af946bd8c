"""Layer kinds, shapes and costs. A `Network` is a graph with optional arrays."""
