"""A `.names` file: one class name per line."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from darknet_cfg.formats.files import read_text

MAX_BYTES = 5_000_000


def read_names(path: Path) -> tuple[str, ...]:
    lines = read_text(path, MAX_BYTES, "names file").splitlines()
    return tuple(filter(None, map(str.strip, lines)))


def names_to_bytes(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()
