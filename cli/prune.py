"""`dcfg prune`."""

from __future__ import annotations

from pathlib import Path

import click

from darknet_cfg.compress.drift import compare
from darknet_cfg.compress.pruning import plan_pruning
from darknet_cfg.graph.summary import sparsity
from darknet_cfg.graph.weighted import Conv
from darknet_cfg.rewrite.levels import signals
from darknet_cfg.rewrite.slicing import apply_plan, planned_graph

from .options import Number, example, json_option, load_model, model_arguments, output_options
from .output import note, say, say_json, say_table
from .rewrites import rewrite_json, say_costs, say_drift, say_written, training_command

READY_BELOW = 0.01


@click.command("prune", epilog=example("dcfg prune yolov4.cfg yolov4.weights --rate 0.3"))
@model_arguments
@click.option("--rate", type=Number(0, 1, max_open=True), required=True)
@click.option("--method", type=click.Choice(["gamma"]), default="gamma")
@click.option("--round-to", type=click.IntRange(1), default=1)
@click.option("--dry-run", is_flag=True)
@output_options
@json_option
def command(
    cfg: Path,
    weights: Path | None,
    names: Path | None,
    rate: float,
    method: str,
    round_to: int,
    dry_run: bool,
    output: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Remove channels."""
    before = load_model(cfg, weights, names)
    prefix = output or f"{cfg.stem}-pruned"
    plan = plan_pruning(before, rate, round_to)
    scales = sparsity(before)
    if scales and scales["near_zero"] < rate:
        note(f"{scales['near_zero']:.0%} of the gammas are near zero: fine-tuning must follow.")
    after, drift, files = planned_graph(before, plan), None, {}
    if not dry_run:
        after = apply_plan(before, plan, signals(before))
        drift = compare(before, after)
        files = after.save(prefix, force=force)
    ready = drift is not None and (drift.exact or drift.relative < READY_BELOW)
    if as_json:
        say_json({**rewrite_json(before, after, drift, files), "ready": ready})
        return
    rows = [(x.index, x.filters, plan.width(x)) for x in before.layers if isinstance(x, Conv)]
    say_table(("layer", "before", "after"), rows, ">>>")
    say_costs(before, after)
    if round_to == 1:
        say("BFLOPs are not time: most hardware prefers widths from --round-to 8.")
    if drift:
        say_drift(drift)
        say_written(files)
        say("Ready to use." if ready else f"Needs fine-tuning: {training_command(after, files)}")
