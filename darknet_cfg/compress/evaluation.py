"""Scoring a network on a labelled dataset."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from darknet_cfg.data.dataset import Dataset, Sample
from darknet_cfg.data.metrics import ClassScore, score_classes
from darknet_cfg.data.reading import read_dataset
from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.arrays import Image
from darknet_cfg.formats.files import StrPath
from darknet_cfg.formats.names import match_names
from darknet_cfg.graph.network import Network
from darknet_cfg.progress import SILENT, Progress
from darknet_cfg.runtime.detector import NMS_THRESHOLD, THRESHOLD, Detector
from darknet_cfg.runtime.images import read_image

MIN_CONFIDENCE = 0.005  # as in `darknet detector map`


@dataclass(frozen=True)
class Evaluation:
    classes: tuple[ClassScore, ...]
    images: int
    threshold: float
    #: Names that only one side has. They are not scored.
    only_in_model: tuple[str, ...]
    only_in_data: tuple[str, ...]

    @property
    def map50(self) -> float:
        return fmean(score.ap50 for score in self.classes)

    @property
    def map(self) -> float:
        return fmean(score.ap for score in self.classes)

    def to_json(self) -> dict[str, Any]:
        return {"map50": self.map50, "map": self.map, **asdict(self)}


def evaluate(
    network: Network,
    data: StrPath | Dataset,
    *,
    threshold: float = THRESHOLD,
    nms: float = NMS_THRESHOLD,
    engine: str = "onnx",
    letterbox: bool | None = None,
    progress: Progress = SILENT,
) -> Evaluation:
    """mAP over the classes that both sides name. `threshold` is for precision and recall only."""
    network.require_heads()
    dataset = data if isinstance(data, Dataset) else read_dataset(data)
    names, model_name = network.class_names, _matched_names(network, dataset)
    truths = [
        [x._replace(name=model_name[x.name]) for x in sample.truths if x.name in model_name]
        for sample in dataset.samples
    ]
    if all(truth.crowd or truth.difficult for picture in truths for truth in picture):
        raise DcfgError("it has no object of the model's classes to score", at=dataset.path)
    for sample in dataset.samples:
        if not sample.image.is_file():
            raise DcfgError(f"its picture {sample.image} is missing", at=dataset.path)

    detector = Detector(network, engine, letterbox=letterbox)
    found = []
    for sample in progress.track(dataset.samples, len(dataset.samples), "Scoring"):
        image = _as_labelled(sample, progress)
        found.append(detector.detect(image, MIN_CONFIDENCE, nms))
    return Evaluation(
        tuple(score_classes(truths, found, names, threshold)),
        len(dataset.samples),
        threshold,
        only_in_model=tuple(name for name in names if name not in model_name.values()),
        only_in_data=tuple(name for name in dataset.names if name not in model_name),
    )


def _matched_names(network: Network, dataset: Dataset) -> dict[str, str]:
    matches = match_names(dataset.names, network.names)
    if matches:
        return matches
    ours = f"the model's are {_some(network.names)}" if network.names else "the model has none"
    raise DcfgError(
        f"no class names match: the data's are {_some(dataset.names)}; {ours}",
        "list the model's classes, in order and in the data's words, in a file for --names",
        dataset.path,
    )


def _some(names: tuple[str, ...]) -> str:
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5) or "none"


def _as_labelled(sample: Sample, progress: Progress) -> Image:
    """The picture the way up that its labels were drawn on: some tools ignore EXIF rotation."""
    image = read_image(sample.image)
    if all(sample.size) and image.shape[:2] != sample.size:
        image = read_image(sample.image, upright=image.shape[:2] != sample.size[::-1])
        if image.shape[:2] != sample.size:
            progress.note(
                f"{sample.image} is {image.shape[1]}x{image.shape[0]}, but its labels say"
                f" {sample.size[1]}x{sample.size[0]}; the boxes are taken as pixels of the file"
            )
    return image
