"""Where datasets usually keep their class names, and how they name their splits."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import yaml

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.files import read_text
from darknet_cfg.formats.names import MAX_BYTES, read_names

NAMES_FILE = "classes.txt"
MAX_LIST_BYTES = 500_000_000

_NAMES_FILES = (NAMES_FILE, "_darknet.labels")
_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation"), "val")


def split_of(folders: Iterable[str]) -> str:
    """By the last folder that is called like one: `val`, `train2017`, `VisDrone2019-DET-val`."""
    words = (x.lower().replace("_", "-").rpartition("-")[2].rstrip("0123456789") for x in folders)
    return ["", *(_SPLIT_WORDS[x] for x in words if x in _SPLIT_WORDS)][-1]


def read_list(path: Path) -> list[str]:
    """The entries of a list of pictures, once each."""
    lines = read_text(path, MAX_LIST_BYTES, "list").splitlines()
    return list(dict.fromkeys(filter(None, map(str.strip, lines))))


def is_names_file(path: Path) -> bool:
    return path.name.lower() in _NAMES_FILES or path.suffix.lower() == ".names"


def names_near(folders: Iterable[Path], root: Path) -> tuple[str, ...] | None:
    """The class names in these folders or above them, up to two folders above `root`."""
    limit = len(root.resolve().parts) - 2
    found: dict[tuple[str, ...], Path] = {}
    for folder in dict.fromkeys(folders):
        here = folder.resolve()
        for parent in (x for x in (here, *here.parents) if len(x.parts) >= limit):
            if listed := _names_in(parent):
                found |= listed
                break
    longest = max(found, key=len, default=None)
    for names, path in found.items():
        # LabelImg only ever appends to its list, so one may be the start of another.
        if longest and names != longest[: len(names)]:
            raise DcfgError(
                f"its classes differ from those of {found[longest]}",
                "keep only the list that the labels' numbers count in",
                path,
            )
    return longest


def _names_in(folder: Path) -> dict[tuple[str, ...], Path]:
    try:
        files = sorted(x for x in folder.iterdir() if is_names_file(x) or _is_yaml(x))
    except OSError:
        return {}
    # A names file beside a cfg belongs to that model.
    files = [x for x in files if x.is_file() and not x.with_suffix(".cfg").exists()]
    listed = ((_yaml_names(x) if _is_yaml(x) else read_names(x), x) for x in files)
    return {names: path for names, path in listed if names}


def _is_yaml(path: Path) -> bool:
    return path.name.lower() in ("data.yaml", "dataset.yaml")


def _yaml_names(path: Path) -> tuple[str, ...]:
    """As Ultralytics and Roboflow list them."""
    try:
        names = yaml.load(read_text(path, MAX_BYTES, "YAML file"), yaml.BaseLoader)["names"]
        if isinstance(names, dict):
            names = [names[str(number)] for number in range(len(names))]
        return tuple(name.strip() for name in names) if isinstance(names, list) else ()
    except (yaml.YAMLError, AttributeError, KeyError, RecursionError, TypeError) as error:
        remedy = "it needs `names`: a list, or numbers from 0 with a name each"
        raise DcfgError(f"its class names cannot be read: {error}", remedy, path) from error
