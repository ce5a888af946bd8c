"""Refitting each conv of a pruned network, first to last, by ridge regression.

A conv is fitted from what the *pruned* network gives it to the sums that the *original* had, so
it also makes up for the errors of the layers before it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from darknet_cfg.compress.sensitivity import Sample, Sensitivity
from darknet_cfg.compress.views import Views
from darknet_cfg.compress.windows import Whitening, as_arrays, as_matrix, moments, windows_at
from darknet_cfg.formats.arrays import Array, Arrays, Mask
from darknet_cfg.graph.layer import Layer
from darknet_cfg.graph.network import Network, needed_by
from darknet_cfg.graph.weighted import Conv
from darknet_cfg.progress import Progress
from darknet_cfg.rewrite.planning import Plan
from darknet_cfg.runtime.numpy_engine import Kernel, kernel
from darknet_cfg.runtime.threads import in_parallel

_RIDGE = 0.05  # towards the old weights
_HELD_BYTES = 1.2e9  # for the outputs of all views at the layer being fitted
_CHUNK = 16  # views per product


def refit(
    pruned: Network,
    plan: Plan,
    measured: Mapping[Conv, Sensitivity],
    views: Views,
    remember: Collection[Layer],
    progress: Progress,
) -> tuple[Network, dict[Conv, Array]]:
    """The network, whose refitted convs have their BN folded in; and for those in `remember`,
    the second moments of what they read.
    """
    original = dict(zip(pruned.layers, plan.remaining, strict=True))
    layers, count = needed_by(pruned.outputs), len(next(iter(measured.values())).samples)
    front, inputs = _Front(pruned, layers, views, count), {}
    fitted: dict[Layer, Arrays] = {}
    disturbed: set[Layer] = set()
    for layer in progress.track(layers, len(layers), "Refitting"):
        old = original[layer]
        before = [(original.get(x, x).index, x.shape) for x in layer.inputs]
        if before != [(x.index, x.shape) for x in old.inputs] or disturbed.intersection(
            layer.inputs
        ):
            disturbed.add(layer)
        if (
            isinstance(layer, Conv)
            and isinstance(old, Conv)
            and layer in disturbed
            and old in measured
        ):
            second, cross = front.moments(layer, measured[old].samples, plan.keeps(old))
            fitted[layer] = _fitted(layer, pruned.arrays_of(layer), second, cross)
            if layer in remember:
                inputs[layer] = second
        front.add(layer, fitted.get(layer) or pruned.arrays_of(layer))
    return pruned.with_arrays(fitted), inputs


def _fitted(conv: Conv, arrays: Arrays, second: Array, cross: Array) -> Arrays:
    matrix = as_matrix(conv, arrays)
    error = (cross - matrix @ second) / (second[:, -1:, -1:] + 1e-30)
    return as_arrays(conv, matrix + Whitening.of(second, _RIDGE, _RIDGE / 10).solve(error))


class _Front:
    """Carries the views through the layers that are finished.

    Early layers have large outputs and few weights, so only as many views as fit in memory are
    brought that far. The others catch up, one at a time, once there is room.
    """

    def __init__(self, network: Network, layers: list[Layer], views: Views, count: int) -> None:
        self._net, self._views = network.net, views
        self._last_reader = {source: layer for layer in layers for source in layer.inputs}
        self._finished: list[tuple[Layer, Kernel]] = []
        self._live: list[dict[Layer, Array]] = [{} for _ in range(count)]
        self._reached = [0] * count
        held: dict[Layer, int] = {network.net: network.net.shape.size}
        sizes = []
        for layer in layers:
            sizes.append(4 * sum(held.values()))
            held = {
                x: size
                for x, size in held.items()
                if self._last_reader.get(x, x).index > layer.index
            }
            held[layer] = layer.shape.size
        peaks = np.maximum.accumulate(sizes[::-1])[::-1] + 1
        self._room = dict(
            zip(layers, np.clip(_HELD_BYTES // peaks, 4, count).astype(int), strict=True)
        )

    def add(self, layer: Layer, arrays: Arrays) -> None:
        self._finished.append((layer, kernel(layer, arrays)))

    def moments(self, conv: Conv, samples: list[Sample], kept: Mask) -> tuple[Array, Array]:
        """Of the conv's windows with themselves, and of the original's sums with them."""

        def part(numbers: range) -> tuple[Array, Array]:
            windows, sums = [], []
            for number in numbers:
                cells, factors, original = samples[number]
                windows.append(
                    windows_at(conv, self._advanced(number)[conv.source][0], cells, factors)
                )
                sums.append((original[kept] * factors).reshape(conv.groups, -1, len(cells)))
            return moments(windows), moments(sums, windows)

        count = self._room[conv]
        chunks = [range(i, min(i + _CHUNK, count)) for i in range(0, count, _CHUNK)]
        parts = in_parallel(part, chunks, 8)
        second, cross = next(parts)
        for more_second, more_cross in parts:
            second += more_second
            cross += more_cross
        return second, cross

    def _advanced(self, number: int) -> dict[Layer, Array]:
        live = self._live[number]
        if not self._reached[number]:
            live[self._net] = self._views[number][None]
        for layer, run in self._finished[self._reached[number] :]:
            live[layer] = run(*(live[source] for source in layer.inputs))
            for done in [x for x in live if self._last_reader.get(x, x).index <= layer.index]:
                del live[done]
        self._reached[number] = len(self._finished)
        return live
