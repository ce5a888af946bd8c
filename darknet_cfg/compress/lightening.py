"""Lightening from end to end: rewrite, refit the neck on photos, judge."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from darknet_cfg.compress.drift import Drift, can_run, compare, trial_run
from darknet_cfg.compress.pruning import READY_AGREEMENT
from darknet_cfg.formats.files import StrPath
from darknet_cfg.graph.network import Network
from darknet_cfg.progress import SILENT, Progress
from darknet_cfg.rewrite.lightening import Design, Lightened, lightened

if TYPE_CHECKING:
    from darknet_cfg.compress.fidelity import Fidelity


class Outcome(NamedTuple):
    network: Network
    #: Both are None without weights, and with a new backbone, which has nothing to compare.
    drift: Drift | None = None
    fidelity: Fidelity | None = None

    @property
    def ready(self) -> bool:
        return bool(self.fidelity and (self.fidelity.agreement or 0) >= READY_AGREEMENT)


def lighten(
    network: Network,
    backbone: str = Design.backbone,
    neck: str = Design.neck,
    *,
    width: float = Design.width,
    images: StrPath | None = None,
    effort: str = "normal",
    seed: int = 0,
) -> Network:
    """The lighter network, as `dcfg lighten` writes it."""
    light = lightened(network, Design(backbone, neck, width), seed)
    return judged(network, light, images, effort, seed).network if images else light.network


def judged(
    original: Network,
    light: Lightened,
    images: StrPath | None,
    effort: str = "normal",
    seed: int = 0,
    progress: Progress = SILENT,
) -> Outcome:
    """Runs the result; and with `images` and the trained backbone, refits it first."""
    network = light.network
    if images and not light.new_backbone:
        from darknet_cfg.compress.neck_repair import repaired

        original.require_runnable()
        network, fidelity = repaired(original, light, Path(images), effort, seed, progress)
        return Outcome(network, compare(original, network), fidelity)
    if images:
        progress.note("--images is not used: behind an untrained backbone there is nothing to fit.")
    if not can_run(network):
        return Outcome(network)
    if light.new_backbone:
        trial_run(network)
        return Outcome(network)
    return Outcome(network, compare(original, network))
