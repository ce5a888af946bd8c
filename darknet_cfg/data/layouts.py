"""Where datasets usually keep their class names, and how they name their splits."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

import yaml

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.datafile import MAX_LIST_BYTES
from darknet_cfg.formats.files import IMAGE_SUFFIXES, read_text
from darknet_cfg.formats.names import MAX_BYTES, read_names

NAMES_FILE = "classes.txt"
YAML = (".yaml", ".yml")

_PARTS = ("images", "labels", "annotations", "jpegimages", "obj")
_NAMES_FILES = (NAMES_FILE, "_darknet.labels")
_SPLIT_WORDS = dict.fromkeys(("val", "valid", "validation"), "val")
_SPLIT_WORDS |= {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT = re.compile(
    rf"(?:instances_|visdrone.*-)?({'|'.join(_SPLIT_WORDS)})(?:[-_]?(?:20[0-9][0-9]|dev|set))*"
)


def split_of(folders: Iterable[str]) -> str:
    """By the last folder that is called like one: `val`, `train2017`, `VisDrone2019-DET-val`."""
    matches = filter(None, (_SPLIT.fullmatch(folder.lower()) for folder in folders))
    return ["", *(_SPLIT_WORDS[match[1]] for match in matches)][-1]


def listed_splits(folder: Path) -> dict[str, str]:
    """By the lists in a folder, such as `val.txt`: the split of each name that they hold."""
    found: dict[str, str] = {}
    for word, split in (*_SPLIT_WORDS.items(), ("trainval", "train")):
        if (path := folder / f"{word}.txt").is_file():
            for entry in map(PureWindowsPath, read_list(path)):
                stem = entry.stem if entry.suffix.lower() in IMAGE_SUFFIXES else entry.name
                found.setdefault(stem, split)
    return found


def read_list(path: Path) -> list[str]:
    """The entries of a list of pictures, once each."""
    lines = read_text(path, MAX_LIST_BYTES, "list").splitlines()
    return list(dict.fromkeys(filter(None, map(str.strip, lines))))


def is_names_file(path: Path) -> bool:
    return path.name.lower() in _NAMES_FILES or path.suffix.lower() == ".names"


def names_near(folders: Iterable[Path], root: Path) -> tuple[tuple[str, ...], Path] | None:
    """The class names in these folders or above them, and their file.

    The search ends at the top of the dataset: `root`, or above it where `root` is only a split
    or a folder of pictures or labels.
    """
    top = root.resolve()
    while top.name.lower() in _PARTS or split_of([top.name]):
        top = top.parent
    found: dict[tuple[str, ...], Path] = {}
    for here in (folder.resolve() for folder in dict.fromkeys(folders)):
        for parent in (here, *(x for x in here.parents if x.is_relative_to(top))):
            if listed := _names_in(parent):
                found |= listed
                break
    if not found:
        return None
    longest = max(found, key=len)
    for names, path in found.items():
        # LabelImg only ever appends to its list, so one may be the start of another.
        if names != longest[: len(names)]:
            raise DcfgError(
                f"its classes differ from those of {found[longest]}",
                "keep only the list that the labels' numbers count in",
                path,
            )
    return longest, found[longest]


def _names_in(folder: Path) -> dict[tuple[str, ...], Path]:
    files = sorted(x for x in folder.iterdir() if is_names_file(x) or x.suffix.lower() in YAML)
    # A names file beside a cfg belongs to that model.
    own = [x for x in files if x.is_file() and not x.with_suffix(".cfg").exists()]
    listed = ((_yaml_names(x) if x.suffix.lower() in YAML else read_names(x), x) for x in own)
    return {names: path for names, path in listed if names}


def _yaml_names(path: Path) -> tuple[str, ...]:
    """As Ultralytics and Roboflow list them; none for a file of another purpose."""
    text = read_text(path, MAX_BYTES, "YAML file")
    if not re.search(r"^names\s*:", text, re.MULTILINE):
        return ()
    try:
        names = yaml.load(text, yaml.BaseLoader)["names"]
        if not isinstance(names, list):
            names = [names[str(number)] for number in range(len(names))]
        if not all(name.strip() for name in names):
            raise TypeError("one is empty")
        return tuple(name.strip() for name in names)
    except (yaml.YAMLError, AttributeError, KeyError, RecursionError, TypeError) as error:
        remedy = "`names` is a list, or numbers from 0 with a name each"
        cause = f"there is no entry {error}" if isinstance(error, KeyError) else error
        raise DcfgError(f"its class names cannot be read: {cause}", remedy, path) from error
