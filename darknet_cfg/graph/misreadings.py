"""Lines that Darknet, and therefore dcfg, reads differently from how they look."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from darknet_cfg.errors import Place, closest
from darknet_cfg.formats.cfg import Document, Line, Section
from darknet_cfg.formats.values import REAL, to_indices
from darknet_cfg.graph.build import KINDS
from darknet_cfg.graph.layer import Layer
from darknet_cfg.graph.options import Choice, Flag


class Misreading(NamedTuple):
    at: Place
    message: str

    def __str__(self) -> str:
        return f"{self.at}: {self.message}"


def misreadings(document: Document) -> Iterator[Misreading]:
    """Those that bear on what the network computes; keys for training alone are not examined.

    This needs no graph, so it can explain why one does not build.
    """
    if document.bom:
        yield Misreading(
            Place(document.path, 1),
            "the file starts with an invisible byte-order mark (BOM), which crashes Darknet;"
            " save it as UTF-8 without BOM",
        )
    for section in document.sections:
        kind = KINDS.get(section.name)
        for line in section.lines:
            if kind and line.is_option and (message := _misreading(kind, section, line)):
                yield Misreading(Place(document.path, line.number), message)


def _misreading(kind: type[Layer], section: Section, line: Line) -> str | None:
    typed, options = line.text.strip(), kind.options()
    keys = (*options, *kind.link_lists, *kind.link_numbers)
    if line.key not in keys or not line.value:
        word = re.split(r"[^a-z_]", line.key.lower())[0]
        if word in keys and (word == line.key.lower() or not line.value):
            return f"Darknet ignores `{typed}`; write it as {word}=VALUE, in lower case"
        return None
    counted = section.options[line.key]
    if counted.value != line.value:
        return f"Darknet ignores `{typed}`, because line {counted.number} sets {line.key} first"
    option, value = options.get(line.key), line.split_at_value()[1]
    if isinstance(option, Choice):
        if line.value in option.names:
            return None
        meant = closest(value, option.names)
        advice = f"; did you mean {line.key}={meant}, alone on its line?" if meant else ""
        return f"Darknet reads `{typed}` as {option.parse(line.value)}{advice}"
    read = option.parse(line.value) if option else to_indices(line.value)
    read = read if isinstance(read, tuple) else (read,)
    items = [item.strip() for item in value.split(",")]
    if line.key == "anchors" and not items[-1]:  # only the first 2 x num count
        items, read = items[:-1], read[:-1]
    looks = [float(item) if REAL.fullmatch(item) else None for item in items]
    if looks == list(read) or (read == (True,) and isinstance(option, Flag) and all(looks)):
        return None
    return f"Darknet reads `{typed}` as {','.join(f'{number:g}' for number in read)}"
