"""The one reader behind every `--data`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from darknet_cfg.data import coco, textual, voc
from darknet_cfg.data.dataset import Dataset
from darknet_cfg.data.layouts import YAML, split_of
from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.files import StrPath, files_under, read_bytes

FORMATS_HELP = "A COCO json; a VOC, YOLO or VisDrone folder; a list of pictures; or a .data file."


def read_dataset(data: StrPath, images: StrPath | None = None) -> Dataset:
    """The labels as they are written. Raises at the first one that cannot be read."""
    return read_leniently(data, images).usable()


def read_for_scoring(data: StrPath, images: StrPath | None = None) -> Dataset:
    """Likewise; but only the `val` split if there is one, except that a VOC folder counts whole."""
    dataset = read_dataset(data, images)
    valid = dataset.part("val")
    is_voc = any(x.label and x.label.suffix.lower() == ".xml" for x in valid.samples[:1])
    return valid if valid.samples and not is_voc else dataset


def read_leniently(data: StrPath, images: StrPath | None = None) -> Dataset:
    """What can be read, with a problem for all that cannot."""
    path, folder = Path(data), None if images is None else Path(images)
    if not path.exists():
        raise DcfgError("there is no such file or folder", at=path)
    if path.is_dir():
        return _read_folder(path, folder)
    match path.suffix.lower():
        case ".json":
            return coco.read_coco(path, folder)
        case ".data":
            return textual.read_darknet(path, folder)
        case suffix if suffix in YAML:
            return _read_folder(path.parent, folder)
        case ".txt" if voc.is_split(path):
            return voc.read_voc_split(path, folder)
        case ".txt":
            return textual.read_listed(path, folder)
    raise DcfgError("dcfg does not read such labels", f"give a{FORMATS_HELP[1:-1]}", path)


def _read_folder(path: Path, images: Path | None) -> Dataset:
    files = files_under(path, [".xml", ".json", ".data", ".txt"])
    xml, jsons, data, texts = (
        [x for x in files if x.suffix.lower() == suffix]
        for suffix in (".xml", ".json", ".data", ".txt")
    )
    if xml := list(filter(voc.is_annotation, xml)):
        dataset = voc.read_voc(path, xml, images)
        mixed = [x for x in dataset.problems if x.kind == "mixed formats"]
        if len(mixed) > len(xml):
            cause = f"it holds {len(xml):,} VOC labels, and {len(mixed):,} other pictures have text"
            raise DcfgError(cause, f"keep one format: move away files such as {xml[0]}", path)
        return dataset
    jsons = [x for x in jsons if x.name.startswith("instances_")] or jsons  # not COCO's captions
    as_text = bool(texts and images) or textual.has_text_labels(path)
    if as_text:  # labelling tools leave json files of their own
        jsons = [x for x in jsons if b'"annotations"' in read_bytes(x, coco.MAX_BYTES, "json")]
    if jsons:
        return _read_jsons(path, jsons, images)
    if len(data) == 1 and data[0].parent == path and not images:
        return textual.read_darknet(data[0])
    if as_text:
        return textual.read_text_folder(path, images)
    raise DcfgError(
        "no labels found here, or no pictures for them", f"give a{FORMATS_HELP[1:-1]}", path
    )


def _read_jsons(path: Path, jsons: Sequence[Path], images: Path | None) -> Dataset:
    """Several are one dataset if each is another split."""
    splits = [split_of(x.relative_to(path).with_suffix("").parts) for x in jsons]
    if len(jsons) > 1 and len(set(filter(None, splits))) < len(jsons):
        raise DcfgError(f"it holds {len(jsons)} json files", f"name one: {jsons[0]}", path)
    parts = [coco.read_coco(x, images) for x in jsons]
    pairs = zip(parts, splits, strict=True)
    return Dataset(
        path if parts[1:] else jsons[0],
        tuple(dict.fromkeys(name for part in parts for name in part.names)),
        tuple(x._replace(split=split) for part, split in pairs for x in part.samples),
        tuple(problem for part in parts for problem in part.problems),
    )
