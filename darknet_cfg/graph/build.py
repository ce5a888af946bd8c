"""From the sections of a cfg to a graph of layers."""

from __future__ import annotations

from darknet_cfg.errors import DcfgError, Place, closest
from darknet_cfg.formats.cfg import Document, Section
from darknet_cfg.graph import heads, joins, plain, unrun, weighted  # noqa: F401  (declare kinds)
from darknet_cfg.graph.layer import Layer, Net

MAX_LAYERS = 20_000
KINDS = Layer.kinds  # by section name; complete, since every module of kinds is imported above


def build_layers(document: Document) -> tuple[Layer, ...]:
    """`[net]`, then every layer. Raises at the first line that gives no network."""
    first = document.sections[0]
    for line in (*first.lead, *first.lines):
        if line.is_option and line.number and line.number < first.header.number:
            raise DcfgError(
                "text before the first section",
                "make it a comment with #, or move it into [net]",
                Place(document.path, line.number),
            )
    if kind_of(first) is not Net:
        raise DcfgError("the first section is not [net]", "start with [net]", first.place())
    if not 1 <= len(document.sections) - 1 <= MAX_LAYERS:
        raise DcfgError(
            f"this cfg has {len(document.sections) - 1:,} layers",
            f"a network has from 1 to {MAX_LAYERS:,}",
            document.path,
        )
    layers: list[Layer] = []
    for section in document.sections:
        layers.append(kind_of(section)(section, layers))
    return tuple(layers)


def kind_of(section: Section) -> type[Layer]:
    if kind := KINDS.get(section.name):
        return kind
    meant = closest(section.header.content[1:].partition("]")[0], KINDS)
    raise DcfgError(
        f"{section.header.text.strip()} is not a section that Darknet knows",
        f"did you mean [{meant}], alone on its line?"
        if meant
        else "it may come from a PyTorch port; rewrite it with Darknet's own layers",
        section.place(),
    )
