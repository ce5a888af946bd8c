"""Reading VOC XML, in the devkit's folders or beside the pictures as LabelImg saves it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from darknet_cfg.data.dataset import Dataset, Sample, Truth
from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.files import IMAGE_SUFFIXES, files_under, read_bytes, read_text
from darknet_cfg.formats.values import to_float

MAX_BYTES = 50_000_000

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(folder: Path, images: Path | None = None) -> Dataset:
    """Every XML file under `folder`."""
    root = folder / ".." if folder.resolve().name.lower() == "annotations" else folder
    return _read(folder, files_under(folder, [".xml"]), images or root)


def read_voc_split(listing: Path, images: Path | None = None) -> Dataset:
    """The pictures that a list such as `ImageSets/Main/val.txt` names."""
    root = listing.resolve().parent.parent.parent
    if not (root / "Annotations").is_dir():
        raise DcfgError(
            "this is not a list in a VOC folder", "such lists lie in ImageSets/Main", listing
        )
    stems = filter(None, map(str.strip, read_text(listing, MAX_BYTES, "list").splitlines()))
    labels = [root / "Annotations" / f"{stem}.xml" for stem in dict.fromkeys(stems)]
    return _read(listing, labels, images or root)


def _read(path: Path, labels: Sequence[Path], images: Path) -> Dataset:
    if not labels:
        raise DcfgError("no labels found here", "give a COCO json, or a folder of VOC XML", path)
    pictures = defaultdict(list)
    for picture in files_under(images, IMAGE_SUFFIXES):
        pictures[picture.stem].append(picture)
    samples = tuple(_sample(label, pictures) for label in labels)
    names = sorted({truth.name for sample in samples for truth in sample.truths})
    return Dataset(path, tuple(names), samples)


def _sample(label: Path, pictures: Mapping[str, list[Path]]) -> Sample:
    try:
        root = ElementTree.fromstring(read_bytes(label, MAX_BYTES, "label file").strip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DcfgError(f"this is not usable XML: {error}", "correct it", label) from error
    if root.tag != "annotation":
        raise DcfgError(f"its root is <{root.tag}>, not VOC's <annotation>", "move it away", label)
    truths = [_truth(entry, n, label) for n, entry in enumerate(root.findall("object"), 1)]
    height, width = (to_float(root.findtext(f"size/{x}", "").strip()) for x in ("height", "width"))
    size = (int(height), int(width)) if math.isfinite(height + width) else (0, 0)
    named = PureWindowsPath(root.findtext("filename", "").strip())
    return Sample(_picture(label, named, pictures), truths, size)


def _truth(entry: Element, number: int, label: Path) -> Truth:
    name = entry.findtext("name", "").strip()
    texts = [entry.findtext(f"bndbox/{corner}", "") for corner in _CORNERS]
    try:
        left, top, right, bottom = map(float, texts)
        valid = math.isfinite(left + top + right + bottom) and left <= right and top <= bottom
    except ValueError:
        valid = False
    if not (name and valid):
        raise DcfgError(
            f"object {number} has the name {name!r} and the corners {texts}",
            "it needs a name, and numbers with xmin <= xmax and ymin <= ymax",
            label,
        )
    difficult = entry.findtext("difficult", "").strip().lower() in ("1", "true")
    # VOC counts pixels from 1, and both corners are inside the box.
    return Truth(name, (left - 1, top - 1, right, bottom), difficult=difficult)


def _picture(label: Path, named: PureWindowsPath, pictures: Mapping[str, list[Path]]) -> Path:
    """By the label's own name first: `<filename>` goes stale when files are renamed."""
    found = pictures.get(label.stem) or pictures.get(named.stem)
    if not found:
        raise DcfgError(
            f"there is no picture called {label.stem}", "name their folder with --images", label
        )
    for telling in (
        lambda picture: picture.parent == label.parent,
        lambda picture: picture.parent.parent == label.parent.parent,
        lambda picture: picture.parent.name == label.parent.name,
        lambda picture: picture.parent.name == "JPEGImages",
        lambda picture: picture.name == named.name,
    ):
        found = list(filter(telling, found)) or found
    if len(found) > 1:
        raise DcfgError(
            f"it could describe {found[0]} or {found[1]}", "name one folder with --images", label
        )
    return found[0]
