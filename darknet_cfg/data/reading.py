"""The one reader behind every `--data`."""

from __future__ import annotations

from pathlib import Path

from darknet_cfg.data.coco import read_coco
from darknet_cfg.data.dataset import Dataset
from darknet_cfg.data.voc import read_voc, read_voc_split
from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.files import StrPath, files_under


def read_dataset(data: StrPath, images: StrPath | None = None) -> Dataset:
    """Read a COCO json, a folder that holds one, a VOC folder, or a VOC list of a split."""
    path, folder = Path(data), None if images is None else Path(images)
    if not path.exists():
        raise DcfgError("there is no such file or folder", at=path)
    if path.is_dir():
        if files_under(path, [".xml"]) or not (jsons := files_under(path, [".json"])):
            return read_voc(path, folder)
        if len(jsons) > 1:
            raise DcfgError(f"it holds {len(jsons)} json files", f"name one: {jsons[0]}", path)
        path = jsons[0]
    if path.suffix.lower() == ".json":
        return read_coco(path, folder)
    if path.suffix.lower() == ".txt":
        return read_voc_split(path, folder)
    raise DcfgError("dcfg does not read such labels", "give a COCO json or a VOC folder", path)
