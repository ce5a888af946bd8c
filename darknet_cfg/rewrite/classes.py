"""Cutting a detector's heads down to some of its classes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from darknet_cfg.errors import DcfgError, closest
from darknet_cfg.formats.arrays import Arrays
from darknet_cfg.formats.cfg import Section
from darknet_cfg.formats.names import match_names
from darknet_cfg.formats.values import to_ints
from darknet_cfg.graph.heads import Head, Region
from darknet_cfg.graph.layer import Layer
from darknet_cfg.graph.network import Network
from darknet_cfg.graph.weighted import Conv
from darknet_cfg.rewrite.editing import edited


def keep_classes(network: Network, wanted: Sequence[str]) -> Network:
    """Keep these classes, by name or number, in this order. Their detections do not change."""
    network.require_heads()
    classes = class_numbers(network, wanted)
    readers = Counter(x for layer in network.layers for x in set(layer.dependencies))
    sections: dict[Layer, Section] = {}
    arrays: dict[Layer, Arrays] = {}
    for head in network.heads:
        conv, rows = head.source, kept_entries(head, classes)
        if isinstance(head, Region) and head.softmax:
            raise head.error(
                "its softmax shares the score among all classes, so none can be cut exactly",
                "prune without --keep-classes",
                "softmax",
            )
        if not (isinstance(conv, Conv) and conv.groups == readers[conv] == 1 and conv.layout):
            raise head.error(
                f"its classes cannot be cut from {conv}",
                "a head needs a plain conv before it that nothing else uses",
            )
        sections[conv] = conv.section.set("filters", len(rows))
        sections[head] = head.section.set("classes", len(classes))
        if counters := head.section.get("counters_per_class"):
            kept = ",".join(str(to_ints(counters)[i]) for i in classes)
            sections[head] = sections[head].set("counters_per_class", kept)
        if network.arrays is not None:
            arrays[conv] = {name: x[rows] for name, x in network.arrays_of(conv).items()}
    names = tuple(network.class_names[i] for i in classes)
    return replace(edited(network, sections, arrays), names=names)


def kept_entries(head: Head, classes: Sequence[int]) -> list[int]:
    """The head's channels that remain, in their new order."""
    if max(classes) >= head.classes:
        raise head.error(f"it has only {head.classes} classes", "give every head the same number")
    first = head.objectness_entry + 1
    entries = [*range(first), *(first + number for number in classes)]
    return [anchor * head.entries + x for anchor in range(len(head.mask)) for x in entries]


def class_numbers(network: Network, wanted: Sequence[str]) -> list[int]:
    names = network.class_names
    matches, numbers = match_names(wanted, names), []
    for word in wanted:
        if word in matches:
            numbers.append(names.index(matches[word]))
        elif word.isdecimal() and int(word) < len(names):
            numbers.append(int(word))
        else:
            meant = closest(word, names)
            remedy = f"did you mean {meant}?" if meant else f"give names or 0 to {len(names) - 1}"
            cause = f"the model has no class {word!r}" + ", and no names file" * (not network.names)
            raise DcfgError(cause, remedy, network.cfg.path)
    if not numbers:
        raise DcfgError("no class is named", "name at least one")
    return list(dict.fromkeys(numbers))
