"""Pruning from end to end: couple, score, plan, slice."""

from __future__ import annotations

from darknet_cfg.errors import DcfgError
from darknet_cfg.graph.network import Network
from darknet_cfg.rewrite.coupling import couple
from darknet_cfg.rewrite.levels import signals
from darknet_cfg.rewrite.planning import Plan, Planner
from darknet_cfg.rewrite.scoring import gamma_scores
from darknet_cfg.rewrite.slicing import apply_plan


def prune(network: Network, rate: float, *, method: str = "gamma", round_to: int = 1) -> Network:
    """Remove the share `rate` of the prunable channels: those with the smallest |gamma|."""
    return apply_plan(network, plan_pruning(network, rate, round_to), signals(network))


def plan_pruning(network: Network, rate: float, round_to: int = 1) -> Plan:
    network.require_runnable()
    coupling = couple(network)
    planner = Planner(coupling, gamma_scores(coupling, signals(network)), round_to)
    plan = planner.smallest(lambda p: p.removed_channels >= round(rate * p.prunable_channels))
    if plan.removed_channels < round(rate * plan.prunable_channels) or not plan.prunable_channels:
        raise DcfgError(f"at most {plan.rate:.3f} of the channels can go", at=network.cfg.path)
    return plan
