"""Untrained weights from a seed, for demonstrations, tests and benchmarks."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from darknet_cfg.formats.arrays import Array
from darknet_cfg.formats.weights import Header
from darknet_cfg.graph.network import Network

_RANGES = {"bias": (-0.2, 0.2), "gamma": (0.5, 1.5), "mean": (-0.2, 0.2), "variance": (0.5, 1.5)}
_OBJECTNESS_BIAS = -4.0  # as in a trained head, most cells see no object


def seeded(network: Network, seed: int = 0, *, dead: float = 0.0) -> Network:
    """Give `network` random weights, scaled so that a signal survives a deep stack.

    `dead` is the share of each batch-normalised layer's channels that get gamma = beta = 0,
    as sparsity training would leave them.
    """
    rng = np.random.default_rng(seed)
    arrays = [
        {name: _draw(rng, name, shape) for name, shape in layer.layout.items()}
        for layer in network.layers
    ]
    for named in arrays:
        if "gamma" in named:
            channels = named["gamma"].size
            silenced = rng.permutation(channels)[: round(dead * channels)]
            named["gamma"][silenced] = named["bias"][silenced] = 0
    for head in network.heads:
        if "bias" in head.source.layout:
            bias = arrays[head.source.index]["bias"]
            bias[head.objectness_entry :: head.entries] += _OBJECTNESS_BIAS
    return replace(network, arrays=tuple(arrays), header=Header())


def _draw(rng: np.random.Generator, name: str, shape: tuple[int, ...]) -> Array:
    limit = math.sqrt(3.5 / max(1, math.prod(shape[1:])))
    low, high = _RANGES.get(name.rpartition(" ")[2], (-limit, limit))
    return rng.random(shape, np.float32) * (high - low) + low
