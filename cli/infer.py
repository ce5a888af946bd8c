"""`dcfg infer`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.files import require_writable
from darknet_cfg.images import ANNOTATED, pictures_at, read_image, write_image
from darknet_cfg.runtime.detector import Detector
from darknet_cfg.runtime.drawing import annotated

from .options import PATH, detector_options, example, json_option, load_runnable, model_options
from .output import Bars, note, say, say_json, say_table


@click.command(
    "infer",
    epilog=example(
        "dcfg infer dog.jpg -m yolov4-tiny.cfg", "dcfg infer photos -m yolov4-tiny.cfg -o marked"
    ),
)
@click.argument("sources", metavar="SOURCE...", type=PATH, nargs=-1, required=True)
@model_options
@detector_options
@click.option(
    "--top",
    type=click.IntRange(1),
    default=5,
    show_default=True,
    help="How many classes a classifier prints.",
)
@click.option("-o", "--output", type=PATH, metavar="DIR", help="Save annotated pictures here.")
@json_option
def command(
    sources: Sequence[Path],
    cfg: Path,
    weights: Path | None,
    names: Path | None,
    engine: str,
    threshold: float,
    nms: float,
    letterbox: bool | None,
    top: int,
    output: Path | None,
    as_json: bool,
) -> None:
    """Detect objects in pictures and folders of them. A classifier prints its top classes."""
    pictures = _pictures(sources)
    network = load_runnable(cfg, weights, names)
    detector = Detector(network, engine, letterbox=letterbox)
    network = detector.network
    class_names = network.class_names
    if output and not network.heads:
        raise DcfgError("a classifier finds no boxes to draw", "leave out -o", cfg)
    if output and output.exists() and not output.is_dir():
        raise DcfgError("this is a file", "-o takes a folder", output)
    if output:
        targets = [output / name for name in pictures.values()]
        require_writable(targets, force=True, inputs=sources)
    unreadable = 0
    for path in Bars().track(pictures, len(pictures), "Detecting"):
        try:
            image = read_image(path)
        except DcfgError as error:
            note(f"Error: {error}")
            unreadable += 1
            continue
        result: dict[str, Any] = {
            "source": str(path),
            "width": image.shape[1],
            "height": image.shape[0],
            "detections": [],
        }
        if network.heads:
            found = detector.detect(image, threshold, nms)
            result["detections"] = found.records(class_names)
            if output:
                write_image(output / pictures[path], annotated(image, found, class_names))
        else:
            scores = detector.classify(image)
            result["classes"] = [
                {"class_id": i, "name": class_names[i], "confidence": round(float(scores[i]), 6)}
                for i in (-scores).argsort(kind="stable")[:top].tolist()
            ]
        (say_json if as_json else _say_result)(result)
    if output and unreadable < len(pictures):
        note(f"Annotated pictures are in {output}")
    if unreadable:
        raise DcfgError(f"{unreadable} of {len(pictures)} pictures could not be read")


def _pictures(sources: Sequence[Path]) -> dict[Path, Path]:
    """Each picture, and a name of its own for its annotated copy."""
    pictures: dict[Path, Path] = {}
    copies: dict[str, int] = {}
    for source in sources:
        root = source if source.is_dir() else source.parent
        for path in pictures_at(source):
            stem = str(path.relative_to(root).with_suffix(""))
            while stem.casefold() in copies:
                copies[stem.casefold()] += 1
                stem = f"{stem}-{copies[stem.casefold()]}"
            copies[stem.casefold()] = 1
            pictures.setdefault(path, Path(stem + ANNOTATED))
    return pictures


def _say_result(result: dict[str, Any]) -> None:
    title = f"{result['source']} ({result['width']}x{result['height']})"
    records = result.get("classes", result["detections"])
    say(title if records else f"{title}: nothing found")
    if records:
        corners = ["left", "top", "right", "bottom"] * ("classes" not in result)
        rows = [
            (f"  {x['name']}", f"{x['confidence']:.3f}", *map(round, x.get("box", ())))
            for x in records
        ]
        say_table(["  class", "confidence", *corners], rows, "<>" + ">" * len(corners))
