"""Choosing channels by their effect on the detections, and repairing the layers that remain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from darknet_cfg.compress.calibration import Calibration
from darknet_cfg.compress.distillation import distil, late_layers
from darknet_cfg.compress.effort import Effort
from darknet_cfg.compress.refit import refit
from darknet_cfg.compress.selection import Currency, block_prices, ranking
from darknet_cfg.compress.sensitivity import Sensitivity, measure
from darknet_cfg.compress.statistics import renormalised
from darknet_cfg.formats.arrays import Array, Mask
from darknet_cfg.graph.network import Network
from darknet_cfg.graph.weighted import Conv
from darknet_cfg.rewrite.blocks import Block
from darknet_cfg.rewrite.coupling import Coupling
from darknet_cfg.rewrite.planning import Plan

_STATISTICS_VIEWS = 64


class Surgeon:
    """Measures the network once, then ranks and repairs for any number of plans."""

    def __init__(self, calibration: Calibration, effort: Effort) -> None:
        self._calibration, self._effort = calibration, effort
        self._network, self._progress = calibration.network, calibration.progress

    @cached_property
    def _measured(self) -> dict[Conv, Sensitivity]:
        objective, views = self._calibration.objective, self._calibration.views
        return measure(self._network, objective, views, self._effort.views, self._progress)

    def cheapest_blocks(self, blocks: Sequence[Block], count: int) -> list[Block]:
        prices = block_prices(self._network, self._measured, blocks) if count else []
        return [blocks[i] for i in np.argsort(prices, kind="stable")[:count]]

    def rounds(
        self, coupling: Coupling, scores: Array, currency: Currency, blocks: Sequence[Block]
    ) -> Iterator[Array]:
        return ranking(self._network, coupling, self._measured, scores, currency, blocks)

    def repair(self, sliced: Network, plan: Plan, *, thorough: bool = True) -> Network:
        """`sliced` is the plan, applied. Without `thorough` there is no distillation."""
        views, steps = self._calibration.views, self._effort.distillation_steps * thorough
        trained = set(late_layers(sliced)) if steps else set()
        network, inputs = refit(sliced, plan, self._measured, views, trained, self._progress)
        if inputs:
            covariances = {}
            for conv, old in zip(sliced.layers, plan.remaining, strict=True):
                if isinstance(conv, Conv) and isinstance(old, Conv) and conv in inputs:
                    curvature = _of_filters(self._measured[old].outputs, plan.keeps(old))
                    covariances[conv] = inputs[conv], curvature
            objective = self._calibration.objective
            network = distil(
                self._network, network, covariances, objective, views, steps, self._progress
            )
        realistic = replace(views, made=()) if views.photos else views
        return renormalised(network, sliced, realistic, _STATISTICS_VIEWS)


def _of_filters(curvature: Array, kept: Mask) -> Array:
    rows = kept.reshape(len(curvature), -1)
    return np.stack([x[np.ix_(y, y)] for x, y in zip(curvature, rows, strict=True) if y.any()])
