"""Datasets, metrics and drawn scenes."""
