"""Reading a COCO json of boxes."""

from __future__ import annotations

import json
import math
from pathlib import Path, PureWindowsPath
from typing import Any

from darknet_cfg.data.dataset import Dataset, Sample, Truth
from darknet_cfg.errors import DcfgError, Place
from darknet_cfg.formats.files import read_text

MAX_BYTES = 1_000_000_000


def read_coco(path: Path, images: Path | None = None) -> Dataset:
    try:
        content = json.loads(read_text(path, MAX_BYTES, "COCO file"))
    except (ValueError, RecursionError) as error:
        at = Place(str(path), getattr(error, "lineno", 0))
        raise DcfgError(f"this is not valid JSON: {error}", "export it again", at) from error
    where = "the file"
    try:
        lists = {key: content[key] for key in ("categories", "images", "annotations")}
        where = "a category"
        names = {str(entry["id"]): str(entry["name"]).strip() for entry in lists["categories"]}
        where = "an image"
        entries = {str(entry["id"]): _image(entry) for entry in lists["images"]}
        if len(entries) < len(lists["images"]) or len(names) < len(lists["categories"]):
            raise DcfgError("two images or two categories share an id", "renumber them", path)
        truths: dict[str, list[Truth]] = {image_id: [] for image_id in entries}
        for number, entry in enumerate(lists["annotations"], 1):
            where = f"annotation {number}"
            image_id, category_id = str(entry["image_id"]), str(entry["category_id"])
            if image_id not in truths or category_id not in names:
                raise ValueError(f"image {image_id} or category {category_id} is not listed")
            truths[image_id].append(_truth(entry, names[category_id]))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
        raise DcfgError(
            f"{where} {cause}", "COCO labels hold images, categories and annotations", path
        ) from error
    if not entries:
        raise DcfgError("it lists no images", at=path)
    folder = images or _image_folder(path, next(iter(entries.values()))[0])
    samples = (Sample(folder / file, truths[key], size) for key, (file, size) in entries.items())
    return Dataset(path, tuple(dict.fromkeys(names.values())), tuple(samples))


def _image(entry: Any) -> tuple[str, tuple[int, int]]:
    size = int(entry.get("height") or 0), int(entry.get("width") or 0)
    return PureWindowsPath(entry["file_name"]).as_posix(), size


def _truth(entry: Any, name: str) -> Truth:
    left, top, width, height = map(float, entry["bbox"])
    if not math.isfinite(left + top + width + height) or min(width, height) < 0:
        raise ValueError(f"its bbox is {entry['bbox']}")
    crowd = bool(int(entry.get("iscrowd") or 0))
    return Truth(name, (left, top, left + width, top + height), crowd=crowd)


def _image_folder(path: Path, first_image: str) -> Path:
    """Where the usual layouts put the pictures: `instances_val2017.json` names `val2017`."""
    split, here = path.stem.rpartition("_")[2], path.parent
    folders = [
        root / name
        for root in (here, here / "..")
        for name in (split, Path("images", split), "images", "JPEGImages", "data", ".")
    ]
    for folder in folders:
        if (folder / first_image).is_file():
            return folder
    raise DcfgError(
        f"its first picture, {first_image}, is not beside it or in a usual folder",
        "name the folder of pictures with --images",
        path,
    )
