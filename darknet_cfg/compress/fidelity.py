"""How well a changed network keeps the original's results, on pictures that no repair saw."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from darknet_cfg.compress.evaluation import MIN_CONFIDENCE, evaluate
from darknet_cfg.compress.views import Views
from darknet_cfg.data.dataset import Dataset, Truth
from darknet_cfg.data.metrics import score_classes
from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.arrays import Array, Image
from darknet_cfg.formats.detections import Detections
from darknet_cfg.graph.network import Network
from darknet_cfg.progress import Progress
from darknet_cfg.runtime.detector import NMS_THRESHOLD, THRESHOLD, candidates
from darknet_cfg.runtime.engines import (
    Compiled,
    Decoder,
    Model,
    network_of,
    open_engine,
    require_finite,
)
from darknet_cfg.runtime.nms import suppress
from darknet_cfg.runtime.preprocessing import to_input

_INPUTS = 64
_LEAST_TRUTHS = 20
_MAX_FOUND = 200  # per picture


class Fidelity(NamedTuple):
    #: 1 if nothing was lost: mAP50 against the original's detections, or a ratio of true mAP50s.
    #: None if the original detects nothing on these pictures.
    agreement: float | None
    source: Literal["photos", "made", "data"]
    pictures: int
    #: True mAP50 before and after, where there are labels.
    map50: tuple[float, float] | None = None

    def __str__(self) -> str:
        if self.agreement is None:
            return "Agreement unknown: the original detects nothing on the held-back pictures."
        if self.map50:
            before, after = (f"{100 * x:.1f}" for x in self.map50)
            basis = f"mAP50 went from {before} to {after} on {self.pictures} labelled pictures"
        elif self.source == "photos":
            basis = f"against the original's results on {self.pictures} held-back photos"
        else:
            basis = (
                f"against the original's results on {self.pictures} held-back pictures made from"
                " the model, not on photos; pass --images or --data for a figure to rely on"
            )
        return f"Agreement {self.agreement:.1%}: {basis}."


class Imitation:
    """Takes the original's detections as the truth. For a classifier, its top class."""

    def __init__(
        self, original: Network, pictures: Sequence[Image], made: bool, inputs: int = _INPUTS
    ) -> None:
        self._inputs = inputs
        self._source: Literal["photos", "made"] = "made" if made else "photos"
        self._pictures, self._views = pictures, Views(original.net.shape, pictures)
        self._expected = self._results(original)

    def __call__(self, model: Model) -> Fidelity:
        network, found = network_of(model), self._results(model)
        if network.heads:
            agreement = _map50(self._expected, found, network.classes)
        else:
            pairs = zip(self._expected, found, strict=True)
            agreement = fmean(a.class_id[0] == b.class_id[0] for a, b in pairs)
        return Fidelity(agreement, self._source, len(self._pictures))

    def _results(self, model: Model) -> list[Detections]:
        """On each picture as it is, and then on crops and mosaics of them."""
        engine, network, results = open_engine(model), network_of(model), []
        decode = model.decode if isinstance(model, Compiled) else None
        for number in range(max(self._inputs, len(self._pictures))):
            if number < len(self._pictures):
                net = network.net
                image = to_input(self._pictures[number], net.shape, letterbox=net.letter_box)
            else:
                image = self._views[number]
            outputs = require_finite(network, [x[0] for x in engine(image[None])])
            results.append(_detected(network, outputs, decode or partial(candidates, network)))
        return results


class Labels:
    """Takes a dataset's labels as the truth."""

    def __init__(self, original: Network, dataset: Dataset, progress: Progress) -> None:
        self._dataset, self._progress = dataset, progress
        self._before = evaluate(original, dataset, progress=progress).map50
        if not self._before:
            raise DcfgError("the unpruned model scores 0 on it", "check it with eval", dataset.path)

    def __call__(self, network: Network) -> Fidelity:
        after = evaluate(network, self._dataset, progress=self._progress).map50
        count = len(self._dataset.samples)
        return Fidelity(after / self._before, "data", count, (self._before, after))


def _detected(network: Network, outputs: Sequence[Array], decode: Decoder) -> Detections:
    if not network.heads:
        return Detections(np.zeros((1, 4)), np.ones(1), np.array([outputs[0].argmax()]))
    found, exponent = decode(outputs, MIN_CONFIDENCE), network.heads[-1].nms_exponent
    return suppress(found, NMS_THRESHOLD, exponent, 20 * _MAX_FOUND)[:_MAX_FOUND]


def _map50(
    expected: Sequence[Detections], found: Sequence[Detections], classes: int
) -> float | None:
    """A detection just below the threshold is neither a truth to find nor a false one."""
    scores = np.sort(np.concatenate([x.confidence for x in expected]))
    if not scores.size:
        return None
    # A model that is sure of too little here is held to its best guesses.
    threshold = min(THRESHOLD, scores[-_LEAST_TRUTHS:][0])
    names = list(map(str, range(classes)))
    truths = [
        [
            Truth(names[class_id], tuple(box), difficult=confidence < threshold)
            for box, confidence, class_id in zip(
                x.xyxy.tolist(), x.confidence.tolist(), x.class_id.tolist(), strict=True
            )
            if confidence >= threshold / 2.5
        ]
        for x in expected
    ]
    return fmean(x.ap50 for x in score_classes(truths, found, names, threshold, only_ap50=True))
