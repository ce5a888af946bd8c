"""From a head's raw output to scored boxes, as fractions of the network's input."""

from __future__ import annotations

import numpy as np

from darknet_cfg.formats.arrays import Array
from darknet_cfg.formats.detections import Detections
from darknet_cfg.graph.activations import logistic, softmax
from darknet_cfg.graph.heads import GaussianYolo, Head, MaskedHead, Region, Yolo
from darknet_cfg.graph.layer import Shape

_MAX_LOG_SIZE = 20.0  # keeps an untrained head's boxes finite
_CENTRE_FROM_POINT = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}


def decode(head: Head, raw: Array, image: Shape, threshold: float) -> Detections:
    """Every box and class of one image that scores above `threshold`, before suppression."""
    grid = raw.reshape(len(head.mask), head.entries, head.shape.h, head.shape.w)
    activated = isinstance(head, Yolo) and head.new_coords
    squash = np.asarray if activated else logistic

    objectness = squash(grid[:, head.objectness_entry])
    scores_are_raw = isinstance(head, Region) and not head.softmax  # they may exceed 1
    anchor, row, column = np.nonzero(objectness > (0 if scores_are_raw else threshold))
    cells = grid[anchor, :, row, column]

    scores = cells[:, head.objectness_entry + 1 :]
    if not scores_are_raw:
        scores = softmax(scores, axis=1) if isinstance(head, Region) else squash(scores)
    scores = scores * objectness[anchor, row, column, None]

    box = cells[:, head.box_entries].astype(np.float64)
    stretch = head.scale_x_y if isinstance(head, MaskedHead) else 1.0
    offset = stretch * squash(box[:, :2]) - (stretch - 1) / 2
    centre = (np.stack([column, row], axis=1) + offset) / (head.shape.w, head.shape.h)
    growth = 4 * box[:, 2:] ** 2 if activated else np.exp(np.minimum(box[:, 2:], _MAX_LOG_SIZE))
    size = growth * np.array(head.anchor_sizes)[anchor] / (image.w, image.h)

    if isinstance(head, GaussianYolo):
        scores *= 1 - logistic(cells[:, 1:8:2]).mean(axis=1, keepdims=True)
        centre += _CENTRE_FROM_POINT[head.yolo_point] * size

    cell, class_id = np.nonzero(scores > threshold)
    xyxy = np.concatenate([centre - size / 2, centre + size / 2], axis=1)
    return Detections(xyxy[cell], scores[cell, class_id], class_id)
