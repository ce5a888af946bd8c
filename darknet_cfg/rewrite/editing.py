"""The one way that a rewrite makes its result: change some layers, remove others."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from darknet_cfg.formats.arrays import Arrays
from darknet_cfg.formats.cfg import Section
from darknet_cfg.formats.values import to_indices
from darknet_cfg.formats.weights import Header
from darknet_cfg.graph.layer import Layer
from darknet_cfg.graph.network import Network


def edited(
    network: Network,
    sections: Mapping[Layer, Section] | None = None,
    arrays: Mapping[Layer, Arrays] | None = None,
    removed: Collection[Layer] = (),
    *,
    weights: bool = True,
) -> Network:
    """A new network, with layer numbers corrected and `seen` reset so that it can be trained.

    Whatever read a removed layer reads the nearest remaining one before it.
    """
    sections, arrays = sections or {}, arrays or {}
    kept = [layer for layer in network.layers if layer not in removed]
    new_index, latest = {}, -1
    for layer in network.layers:
        latest += layer not in removed
        new_index[layer] = latest
    new_sections = [
        None
        if layer in removed
        else _renumbered(sections.get(layer, layer.section), layer, new_index)
        for layer in (network.net, *network.layers)
    ]
    new_arrays = None
    if weights and network.arrays is not None:
        old_arrays = network.require_weights()
        new_arrays = tuple(arrays.get(layer, old_arrays[layer.index]) for layer in kept)
    return replace(
        network, cfg=network.cfg.edited(new_sections), arrays=new_arrays, header=Header()
    )


def _renumbered(section: Section, layer: Layer, new_index: Mapping[Layer, int]) -> Section:
    """Relative numbers stay relative and absolute ones absolute."""
    for key, targets in layer.links.items():
        written = to_indices(section.options[key].value)
        numbers = [
            new_index[target] - (new_index[layer] if old < 0 else 0)
            for old, target in zip(written, targets, strict=False)
        ]
        section = section.set_integers(key, numbers)
    return section
