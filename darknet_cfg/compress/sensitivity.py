"""Measuring, for every conv, what it reads where it matters, and how much its outputs matter.

A probe with random signs, scaled by the objective's curvature, is sent backwards through the
network. The squares of the gradients that it leaves estimate the curvature at every conv.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from darknet_cfg.compress.objective import Loss, Objective
from darknet_cfg.compress.taps import Taps, logit_taps, loss_seeds, passes_at_once
from darknet_cfg.compress.views import Views
from darknet_cfg.compress.windows import moments, sample_cells, windows_at
from darknet_cfg.formats.arrays import Array, Indices
from darknet_cfg.graph.network import Network, needed_by
from darknet_cfg.graph.weighted import Conv
from darknet_cfg.progress import Progress
from darknet_cfg.runtime.onnx_engine import Lowering
from darknet_cfg.runtime.onnx_gradients import gradients
from darknet_cfg.runtime.threads import in_parallel

CELLS = 128  # sampled per conv and view
MAX_WINDOW = 12_000  # weights in one filter; their covariance takes 4 x this squared in bytes

_EVEN_SHARE = 0.3  # of the mean importance, added to every cell's
_PENDING_VALUES = 1e8  # sampled values that wait to be summed


class Sample(NamedTuple):
    """Cells of one view, the roots of their weights, and the original's sums there."""

    cells: Indices
    factors: Array
    sums: Array


@dataclass
class Sensitivity:
    inputs: Array  # groups x window x window: weighted second moments of what the conv reads
    outputs: Array  # groups x filters x filters: the loss's curvature at its sums
    samples: list[Sample] = field(default_factory=list)


def measurable(network: Network) -> list[Conv]:
    convs = [layer for layer in needed_by(network.outputs) if isinstance(layer, Conv)]
    shared = {x for conv in convs if conv.owner is not conv for x in (conv, conv.owner)}
    return [conv for conv in convs if conv not in shared and window_size(conv) <= MAX_WINDOW]


def window_size(conv: Conv) -> int:
    return conv.source.shape.c // conv.groups * conv.size**2 + 1


def measure(
    network: Network, objective: Objective, views: Views, count: int, progress: Progress
) -> dict[Conv, Sensitivity]:
    convs, lowering, logits_of = measurable(network), Lowering(network), logit_taps(network)
    slopes = gradients(lowering, loss_seeds(lowering))
    convs = [conv for conv in convs if conv in slopes]
    taps = Taps(
        {(conv, "input"): lowering.outputs[conv.source] for conv in convs}
        | {(conv, "sums"): lowering.sums[conv] for conv in convs}
        | {(conv, "slope"): slopes[conv] for conv in convs}
    )

    def probe(number: int) -> dict[Conv, tuple[Array, Array, Sample]]:
        rng, image = np.random.default_rng([views.seed, number, 1]), views[number]
        losses = []
        for output, logits in logits_of(image).items():
            signs = rng.integers(0, 2, logits.shape, np.int8) * 2 - 1
            losses.append(Loss(0 * logits, np.sqrt(objective.curvature(output, logits)) * signs))
        values, found = taps(image, losses), {}
        for conv in convs:
            slope = values[conv, "slope"].reshape(conv.filters, -1)
            worth = np.einsum("fc,fc->c", slope, slope)
            worth += _EVEN_SHARE * worth.mean()
            cells, counts = sample_cells(worth, CELLS, rng)
            weights = worth[cells] * counts
            # The root of a view's total keeps a few views from deciding everything.
            factors = np.sqrt(weights / np.sqrt(weights.sum() + np.float32(1e-30)))
            found[conv] = (
                windows_at(conv, values[conv, "input"], cells, factors),
                (slope[:, cells] * np.sqrt(counts / count)).reshape(conv.groups, -1, len(cells)),
                Sample(cells, factors, values[conv, "sums"].reshape(conv.filters, -1)[:, cells]),
            )
        return found

    def add(conv: Conv) -> None:
        windows, slopes, samples = zip(*(found.pop(conv) for found in probes), strict=True)
        if conv in result:
            result[conv].inputs += moments(windows)
            result[conv].outputs += moments(slopes)
        else:
            result[conv] = Sensitivity(moments(windows), moments(slopes))
        result[conv].samples += samples

    result: dict[Conv, Sensitivity] = {}
    per_view = CELLS * sum(conv.groups * window_size(conv) for conv in convs)
    chunk = int(np.clip(_PENDING_VALUES / max(1, per_view), 4, 32))
    starts = range(0, count, chunk)
    for start in progress.track(starts, len(starts), "Measuring"):
        numbers = range(start, min(start + chunk, count))
        probes = list(in_parallel(probe, numbers, passes_at_once(network)))
        list(in_parallel(add, sorted(convs, key=window_size, reverse=True)))
    return {conv: result[conv] for conv in convs}
