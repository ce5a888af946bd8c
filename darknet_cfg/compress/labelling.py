"""Where models and labels meet: labelling pictures with a model, and drawing labels."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from darknet_cfg.data.anchors import box_sizes, overlaps
from darknet_cfg.data.dataset import Dataset, Sample, Truth
from darknet_cfg.data.settling import settled
from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.arrays import Image
from darknet_cfg.formats.detections import Detections
from darknet_cfg.formats.files import StrPath
from darknet_cfg.graph.heads import Head
from darknet_cfg.graph.network import Network
from darknet_cfg.images import pictures_at, read_image
from darknet_cfg.progress import SILENT, Progress
from darknet_cfg.runtime.detector import NMS_THRESHOLD, THRESHOLD, Detector
from darknet_cfg.runtime.drawing import annotated
from darknet_cfg.runtime.threads import in_parallel

_TILE, _COLUMNS = 400, 4


def labelled(
    detector: Detector,
    source: StrPath,
    threshold: float = THRESHOLD,
    nms: float = NMS_THRESHOLD,
    progress: Progress = SILENT,
) -> Dataset:
    """The pictures at `source`, with the detections as their labels."""
    detector.network.require_heads()
    names, paths, samples = detector.network.class_names, pictures_at(Path(source)), []

    def label(path: Path) -> Sample | DcfgError:
        try:
            image = read_image(path)
        except DcfgError as error:
            return error
        found = detector.detect(image, threshold, nms)
        pairs = zip(found.class_id.tolist(), found.xyxy.tolist(), strict=True)
        truths = [Truth(names[class_id], tuple(box)) for class_id, box in pairs]
        return Sample(path, truths, (image.shape[0], image.shape[1]))

    for result in progress.track(in_parallel(label, paths, 2), len(paths), "Labelling"):
        if isinstance(result, DcfgError):
            progress.note(f"Skipped {result.at}: {result.cause}")
        else:
            samples.append(result)
    if not samples:
        raise DcfgError("none of its pictures can be read", at=source)
    numbered = not detector.network.names
    return settled(Dataset(Path(source), tuple(dict.fromkeys(names)), tuple(samples), (), numbered))


def objects_of(head: Head, network: Network, dataset: Dataset) -> tuple[int, int]:
    """How many objects have a best anchor that only this head has, and how many there are."""
    shape = network.net.shape
    sizes = box_sizes(dataset, (shape.w, shape.h), letterbox=network.net.letter_box)
    others = [size for x in network.heads if x is not head for size in x.anchor_sizes]
    own, rest = (overlaps(sizes, x).max(axis=1, initial=0) for x in (head.anchor_sizes, others))
    return int(np.count_nonzero(own > rest)), len(sizes)


def contact_sheet(entries: Sequence[tuple[Sample, Image]], names: Sequence[str]) -> Image:
    """The pictures in rows of four, with their boxes."""
    rows = max(1, -(-len(entries) // _COLUMNS))
    sheet = np.full((rows * _TILE, _COLUMNS * _TILE, 3), 255, np.uint8)
    for number, (sample, pixels) in enumerate(entries):
        zoom = (_TILE - 8) / max(pixels.shape[:2])
        width, height = (max(1, round(zoom * side)) for side in pixels.shape[1::-1])
        small = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
        boxes = zoom * np.reshape([truth.xyxy for truth in sample.truths], (-1, 4))
        classes = np.array([names.index(truth.name) for truth in sample.truths], int)
        found = Detections(boxes, np.ones(len(boxes)), classes)
        top, left = (4 + _TILE * place for place in divmod(number, _COLUMNS))
        tile = annotated(np.asarray(small, np.uint8), found, names, captions=False)
        sheet[top : top + height, left : left + width] = tile
    return sheet
