"""A Darknet `.data` file: the lines of a cfg, without sections."""

from __future__ import annotations

from pathlib import Path

from darknet_cfg.formats.cfg import BOM, MAX_BYTES, Line, Section, split_lines
from darknet_cfg.formats.files import read_bytes


def read_data_file(path: Path) -> tuple[Section, bool]:
    """Its lines as one section, and whether it starts with a byte-order mark."""
    text = read_bytes(path, MAX_BYTES, ".data file").decode("utf-8", "surrogateescape")
    lines = (Line.of("[data]"), *split_lines(text))
    return Section(str(path), (), lines), text.startswith(BOM)
