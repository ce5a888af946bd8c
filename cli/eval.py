"""`dcfg eval`."""

from __future__ import annotations

from pathlib import Path

import click

from darknet_cfg.compress.evaluation import evaluate
from darknet_cfg.data.reading import FORMATS_HELP, read_for_scoring

from .options import (
    PATH,
    detector_options,
    example,
    images_option,
    json_option,
    load_runnable,
    model_arguments,
)
from .output import Bars, note, say, say_json, say_table


@click.command("eval", epilog=example("dcfg eval yolov4-tiny.cfg --data instances_val2017.json"))
@model_arguments
@click.option(
    "--data",
    type=PATH,
    required=True,
    help=FORMATS_HELP,
)
@images_option
@detector_options
@json_option
def command(
    cfg: Path,
    weights: Path | None,
    names: Path | None,
    data: Path,
    images: Path | None,
    engine: str,
    threshold: float,
    nms: float,
    letterbox: bool | None,
    as_json: bool,
) -> None:
    """Score a model: mAP50, mAP50-95, and AP, precision and recall per class.

    Classes are matched by name. --threshold bears on precision and recall, not on AP.
    """
    network, dataset = load_runnable(cfg, weights, names), read_for_scoring(data, images)
    if splits := sorted({sample.split for sample in dataset.samples} - {""}):
        note(f"Scoring the data's {' and '.join(splits)} pictures.")
    result = evaluate(
        network,
        dataset,
        threshold=threshold,
        nms=nms,
        engine=engine,
        letterbox=letterbox,
        progress=Bars(),
    )
    for side, unmatched in (("model", result.only_in_model), ("data", result.only_in_data)):
        if unmatched:
            note(f"Unmatched, so not scored; only in the {side}: {', '.join(unmatched)}")
    if result.ignored_regions:
        note(
            f"{result.ignored_regions:,} ignored regions are honoured: objects and detections"
            " that lie mostly in them do not count."
        )
    if as_json:
        say_json(result.to_json())
        return
    rows = [
        (x.name, x.truths, *(f"{100 * y:.1f}" for y in (x.ap50, x.ap, x.precision, x.recall)))
        for x in result.classes
    ]
    say_table(("class", "objects", "AP50", "AP50-95", "precision", "recall"), rows, "<>>>>>")
    say(
        f"\nmAP50 {100 * result.map50:.2f}, mAP50-95 {100 * result.map:.2f}"
        f" ({len(result.classes)} classes, {result.images} pictures;"
        f" precision and recall at confidence {threshold:g})"
    )
