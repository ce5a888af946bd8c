"""How much work a repair does, and how long that will take."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from darknet_cfg.compress import distillation, synthesis
from darknet_cfg.compress.sensitivity import CELLS, measurable, window_size
from darknet_cfg.compress.taps import logit_taps
from darknet_cfg.graph.network import Network
from darknet_cfg.runtime.threads import in_parallel, usable_cores


class Effort(NamedTuple):
    """Counts, never times, so that the same seed gives the same files on a slower day."""

    made_pictures: int
    views: int
    distillation_steps: int


EFFORTS = {"fast": Effort(24, 96, 0), "normal": Effort(64, 256, 64), "best": Effort(160, 640, 400)}

_USUAL_BFLOPS = 7.0


def effort_for(network: Network, name: str) -> Effort:
    """A network many times yolov4-tiny's size gets fewer pictures, to stay within the hour."""
    share = min(1, math.sqrt(_USUAL_BFLOPS / (network.bflops + 1e-9)))
    made, views, steps = EFFORTS[name]
    return Effort(max(16, round(share * made)), max(32, round(share * views)), round(share * steps))


def estimate_seconds(
    network: Network, effort: Effort, *, makes_pictures: bool, refits: int
) -> float:
    """From a few timed passes and products; the factors are the work of each stage in those."""
    taps, image = logit_taps(network), np.full(network.net.shape, 0.5, np.float32)
    square = np.ones((768, 768), np.float32)
    forward, product = (_seconds(job) for job in (lambda: taps(image), lambda: square @ square))
    convs = measurable(network)
    per_flop = product / (2 * len(square) ** 3)
    moments = per_flop * CELLS * sum(conv.groups * window_size(conv) ** 2 for conv in convs)
    sampling = 4e-4 * len(convs) / usable_cores()
    shrinking = synthesis.shrunk(network).bflops / (network.bflops + 1e-9)
    return (
        makes_pictures * effort.made_pictures * synthesis.STEPS * shrinking * 2.7 * forward
        + effort.views * (4 * forward + 1.5 * moments + 2 * sampling)
        + effort.views * refits * (2 * forward + 1.5 * moments + sampling)
        + effort.distillation_steps * distillation.BATCH * (3.5 * forward + moments + sampling)
        + 500 * forward
    )


def _seconds(job: Callable[[], object]) -> float:
    """Per call, with every core busy."""
    calls, best = range(2 * min(usable_cores(), 8)), math.inf
    for _ in range(2):
        start = time.perf_counter()
        list(in_parallel(lambda _: job(), calls))
        best = min(best, time.perf_counter() - start)
    return best / len(calls)
