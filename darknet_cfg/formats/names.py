"""A `.names` file: one class name per line. And matching such names; position never counts."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from darknet_cfg.formats.files import read_text

MAX_BYTES = 5_000_000

# Darknet's coco.names keeps VOC's words; `pottedplant` and `diningtable` only lack a space.
_ALIASES = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def read_names(path: Path) -> tuple[str, ...]:
    """A byte-order mark may also stand inside, where two files were joined."""
    lines = read_text(path, MAX_BYTES, "names file").replace("\ufeff", "").splitlines()
    return tuple(filter(None, map(str.strip, lines)))


def names_to_bytes(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()


def match_names(wanted: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """For each wanted name that has one, the known name that means the same.

    The same spelling wins. Otherwise letter case, spaces, `_`, `-` and the aliases are set
    aside, provided that just one known name is then left.
    """
    by_meaning = defaultdict(set)
    for name in known:
        by_meaning[_meaning(name)].add(name)
    matches = {}
    for name in wanted:
        candidates = by_meaning[_meaning(name)]
        if name in candidates or len(candidates) == 1:
            matches[name] = name if name in candidates else min(candidates)
    return matches


def _meaning(name: str) -> str:
    word = re.sub(r"[\s_/-]", "", name.casefold())
    return _ALIASES.get(word, word)
