"""Lint rules, the semantic diff, and their renderings."""
