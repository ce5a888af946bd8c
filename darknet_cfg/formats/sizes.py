"""A size as callers give it: of a network's input, or of a tile."""

from __future__ import annotations

Size = int | tuple[int, int]  # one side of a square, or width and height


def width_and_height(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
