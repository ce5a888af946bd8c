"""`dcfg demo`."""

from __future__ import annotations

import shlex
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import click
import numpy as np

from darknet_cfg.data.scenes import overlapping_shapes
from darknet_cfg.graph.network import load, loads
from darknet_cfg.graph.seeding import seeded
from darknet_cfg.images import write_image
from darknet_cfg.runtime.detector import Detector

from . import infer, info, prune, twoscale
from .options import PATH, example
from .output import say


@click.command("demo", epilog=example("dcfg demo -o dcfg-demo"))
@click.option("-o", "--output", type=PATH, default="dcfg-demo", metavar="DIR", show_default=True)
def command(output: Path) -> None:
    """Look at a small seeded network, drop a head, prune it and run it. Needs no files."""
    text = files("darknet_cfg.cfgs").joinpath("seeded-demo.cfg").read_text()
    network = replace(seeded(loads(text), dead=0.5), names=("class-a", "class-b", "class-c"))
    model, fewer, pruned = (output / f"seeded-demo{step}" for step in ("", "-twoscale", "-pruned"))
    network.save(model, force=True)
    scene = output / "seeded-demo-scene.png"
    write_image(scene, overlapping_shapes(np.random.default_rng(0), 384, 512))
    say(
        "This network has seeded, untrained weights, so its boxes mean nothing. Half of its"
        " channels\nare dead, as sparsity training would leave them. The picture is drawn."
    )
    _run(info.command, f"{model}.cfg")
    _run(twoscale.command, f"{model}.cfg", "-o", fewer, "--force")
    _run(prune.command, f"{fewer}.cfg", "--rate", 0.3, "-o", pruned, "--force")
    # Untrained scores are all low, so the threshold is set to let the best few boxes through.
    scores = Detector(load(f"{pruned}.cfg")).detect(scene, threshold=0.005).confidence
    threshold = f"{scores[:8].min():.6f}"
    _run(infer.command, scene, "-m", f"{pruned}.cfg", "--threshold", threshold, "-o", output)


def _run(step: click.Command, *arguments: object) -> None:
    words = list(map(str, arguments))
    say(click.style(f"\n$ dcfg {step.name} {shlex.join(words)}", bold=True))
    step.main(words, standalone_mode=False)
