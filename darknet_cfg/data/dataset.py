"""Labelled pictures, whatever format they came in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

Box = tuple[float, float, float, float]


class Truth(NamedTuple):
    name: str
    xyxy: Box  # in pixels, from the picture's top left corner
    crowd: bool = False  # never a miss, and any number of detections inside it are excused
    difficult: bool = False  # never a miss, and one detection of it is excused


class Sample(NamedTuple):
    image: Path
    truths: Sequence[Truth]
    size: tuple[int, int] = (0, 0)  # height and width as the labels give them; 0 if they do not


@dataclass(frozen=True)
class Dataset:
    path: Path
    names: tuple[str, ...]
    samples: tuple[Sample, ...]
