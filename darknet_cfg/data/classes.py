"""Matching class names between a model and a dataset. Position never counts."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

# Darknet's coco.names keeps VOC's words; `pottedplant` and `diningtable` only lack a space.
_ALIASES = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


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
