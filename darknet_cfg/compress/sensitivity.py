"""Measuring how much each conv's outputs matter to the detections.

A probe with random signs, scaled by the objective's curvature, is sent backwards through the
network. The squares of the gradients that it leaves estimate the curvature at every conv.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darknet_cfg.compress.objective import Logits, Loss, Objective
from darknet_cfg.compress.sampling import CELLS
from darknet_cfg.compress.taps import Taps, logit_taps, loss_seeds, passes_at_once
from darknet_cfg.compress.views import Views
from darknet_cfg.compress.windows import moments, sample_cells
from darknet_cfg.formats.arrays import Array
from darknet_cfg.graph.layer import Layer
from darknet_cfg.graph.network import Network
from darknet_cfg.graph.weighted import Conv
from darknet_cfg.progress import Progress
from darknet_cfg.runtime.onnx_engine import Lowering
from darknet_cfg.runtime.onnx_gradients import both_gradients, gradients
from darknet_cfg.runtime.onnx_graph import op
from darknet_cfg.runtime.threads import in_parallel


def curvatures(
    network: Network,
    convs: Sequence[Conv],
    objective: Objective,
    views: Views,
    count: int,
    progress: Progress,
) -> dict[Conv, Array]:
    """Of the loss at each conv's sums: groups x filters x filters."""
    lowering, logits_of = Lowering(network), logit_taps(network)
    slopes = gradients(lowering, loss_seeds(lowering))
    taps = Taps({conv: slopes[conv] for conv in convs if conv in slopes})

    def probe(number: int) -> dict[Conv, Array]:
        rng, image = np.random.default_rng([views.seed, number, 2]), views[number]
        losses, found = _probes(objective, logits_of(image), rng), {}
        for conv, slope in taps(image, losses).items():
            slope = slope.reshape(conv.filters, -1)
            cells, counts = sample_cells(np.einsum("fc,fc->c", slope, slope), CELLS, rng)
            taken = slope[:, cells] * np.sqrt(counts / count)
            found[conv] = moments([taken.reshape(conv.groups, -1, len(cells))])
        return found

    widths = {conv: conv.filters // conv.groups for conv in convs}
    totals = {conv: np.zeros((conv.groups, n, n), np.float32) for conv, n in widths.items()}
    probes = in_parallel(probe, range(count), passes_at_once(network))
    for found in progress.track(probes, count, "Probing"):
        for conv, second in found.items():
            totals[conv] += second
    return totals


class Exposure(NamedTuple):
    """Per channel: the mean squared error of the logits that matter, for noise of variance 1."""

    sums: dict[Layer, Array]
    outputs: dict[Layer, Array]


def exposure(
    network: Network, objective: Objective, views: Views, count: int, progress: Progress
) -> Exposure:
    lowering, logits_of = Lowering(network), logit_taps(network)
    sides = enumerate(both_gradients(lowering, loss_seeds(lowering)))
    slopes = {(side, layer): slope for side, found in sides for layer, slope in found.items()}
    squares = {slope: op("ReduceSum", slope * slope, [2, 3]) for slope in set(slopes.values())}
    taps = Taps({key: squares[slope] for key, slope in slopes.items()})

    def probe(number: int) -> tuple[dict[tuple[int, Layer], Array], float]:
        rng, image = np.random.default_rng([views.seed, number, 2]), views[number]
        losses = _probes(objective, logits_of(image), rng)
        return taps(image, losses), sum(float(np.square(x.offset).sum()) for x in losses)

    probes = in_parallel(probe, range(count), passes_at_once(network))
    found, weights = zip(*progress.track(probes, count, "Probing"), strict=True)
    result = Exposure({}, {})
    for side, layer in slopes:
        total = np.sum([x[side, layer] for x in found], axis=0)
        result[side][layer] = total.ravel() / (sum(weights) + 1e-30)
    return result


def _probes(objective: Objective, found: Logits, rng: np.random.Generator) -> list[Loss]:
    losses = []
    for output, logits in found.items():
        signs = rng.integers(0, 2, logits.shape, np.int8) * 2 - 1
        losses.append(Loss(0 * logits, np.sqrt(objective.curvature(output, logits)) * signs))
    return losses
