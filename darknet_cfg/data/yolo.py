"""YOLO's text labels: a class number, then a box's centre and size as shares of the picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from darknet_cfg.data.dataset import Problem, Sample, Truth
from darknet_cfg.data.rows import Rows, each_row, numbers
from darknet_cfg.errors import DcfgError, Place
from darknet_cfg.formats.values import INTEGER

MAX_CLASS = 99_999

_COLUMNS = "class, centre x, centre y, width and height"
_SURELY_PIXELS = 2.0


def yolo_sample(
    sample: Sample, rows: Rows, names: Sequence[str] | None, problems: list[Problem]
) -> Sample:
    """`sample` has the picture's size. Without `names`, a class is called by its number."""
    (height, width), truths, lines = sample.size, [], []

    def take(at: Place, fields: list[str]) -> None:
        values = numbers(fields, at, _COLUMNS)
        if len(values) != 5:
            what = ", as a polygon has" if len(values) > 6 and len(values) % 2 else ""
            raise DcfgError(f"it has {len(values)} numbers{what}", f"write five: {_COLUMNS}", at)
        number, x, y, w, h = values
        last = len(names) - 1 if names else MAX_CLASS
        if not (number.is_integer() and 0 <= number <= last):
            raise DcfgError(f"there is no class {fields[0]}", f"use 0 to {last:,}", at)
        if max(x, y, w, h) > _SURELY_PIXELS:
            remedy = f"divide by the picture's width and height, {width} and {height}"
            raise DcfgError(f"`{' '.join(fields[1:])}` looks like pixels", remedy, at)
        if min(w, h) < 0:
            raise DcfgError("its width or height is negative", f"write {_COLUMNS}", at)
        if not INTEGER.fullmatch(fields[0]):
            cause = f"the class is written {fields[0]}, after which Darknet shifts every field"
            problems.append(Problem("darknet", "float class", at, cause, f"write {number:.0f}"))
        box = (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
        truths.append(Truth(names[int(number)] if names else str(int(number)), box))
        lines.append(at.line)

    each_row(rows, problems, take)
    return sample._replace(truths=truths, lines=lines)


def yolo_text(sample: Sample, class_of: Mapping[str, int]) -> str:
    """The format has no crowds, so they are left out."""
    height, width = sample.size
    rows = []
    for name, (left, top, right, bottom), crowd, _ in sample.truths:
        centre = (left + right) / 2 / width, (top + bottom) / 2 / height
        shares = (*centre, (right - left) / width, (bottom - top) / height)
        texts = (f"{share:.7f}".rstrip("0").rstrip(".") for share in shares)
        rows += [] if crowd else [f"{class_of[name]} {' '.join(texts)}\n"]
    return "".join(rows)
