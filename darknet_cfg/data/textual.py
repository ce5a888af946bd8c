"""Datasets with a text file per picture: a YOLO or VisDrone folder, a list, or a `.data` file."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PureWindowsPath

from darknet_cfg.data import visdrone
from darknet_cfg.data.dataset import Dataset, Problem, Sample, ambiguous
from darknet_cfg.data.layouts import (
    NAMES_FILE,
    is_names_file,
    listed_splits,
    names_near,
    read_list,
    split_of,
)
from darknet_cfg.data.rows import LabelFinder, Rows, read_rows
from darknet_cfg.data.yolo import yolo_sample
from darknet_cfg.errors import DcfgError, Place
from darknet_cfg.formats.datafile import exists, read_data_file, start_folder
from darknet_cfg.formats.files import IMAGE_SUFFIXES, files_under
from darknet_cfg.formats.names import read_names
from darknet_cfg.formats.values import REAL
from darknet_cfg.images import picture_header, pictures_at


def has_text_labels(folder: Path) -> bool:
    finder = LabelFinder()
    return any(map(finder.find, files_under(_picture_folder(folder), IMAGE_SUFFIXES)))


def read_text_folder(folder: Path, images: Path | None = None) -> Dataset:
    """A picture without a label file holds no object."""
    root = images or _picture_folder(folder)
    texts = [x for x in files_under(folder, [".txt"]) if not is_names_file(x)]
    pictures, finder = pictures_at(root), LabelFinder(texts if images else ())
    labels, listed = {x: finder.find(x) for x in pictures}, listed_splits(folder)
    splits = {x: split_of(x.relative_to(root).parts[:-1]) or listed.get(x.stem, "") for x in labels}
    used = {os.path.abspath(label) for label in finder.pictures_of}  # noqa: PTH100
    lost = (x for x in texts if os.path.abspath(x) not in used and _holds_labels(x))  # noqa: PTH100
    orphans = [Problem("warning", "no picture", Place(str(x)), "it has no picture") for x in lost]
    names = names_near((label.parent for label in finder.pictures_of), folder)
    return _read(folder, labels.items(), splits.values(), names, orphans, finder)


def read_listed(listing: Path, images: Path | None = None) -> Dataset:
    """The pictures that a list names, as Darknet's `train.txt` does."""
    finder = LabelFinder()
    labels = [(x, finder.find(x)) for x in _listed(listing, [listing.parent], images)]
    folders = [label.parent for label in finder.pictures_of]
    names = names_near([listing.parent], listing.parent) or names_near(folders, listing.parent)
    return _read(listing, labels, [""] * len(labels), names, [], finder)


def read_darknet(path: Path, images: Path | None = None) -> Dataset:
    """Its `train` and `valid` lists. Paths count as they were typed, spaces and all."""
    section, finder = read_data_file(path)[0], LabelFinder()
    typed = {
        key.lower(): (line.text.partition("=")[2].strip(), section.place(key))
        for key, line in section.options.items()
        if key.lower() in ("train", "valid", "test", "names") and line.value
    }
    problems = [
        Problem("darknet", "space", at, f"Darknet will open {''.join(text.split())}", "rename it")
        for text, at in typed.values()
        if len(text.split()) > 1
    ]
    paths = {
        key: _native(text.replace("\\ ", " ").strip("\"'")) for key, (text, _) in typed.items()
    }
    base = start_folder(path, paths.values(), [path.parent])
    if not paths.keys() & {"train", "valid"}:
        raise DcfgError("it names no list of pictures", "add train=PATH", path)
    names = (read_names(file := base / paths["names"]), file) if "names" in paths else None
    listed = [
        (picture, split)
        for key, split in (("train", "train"), ("valid", "val"), ("test", "test"))
        if key in paths and (key != "test" or (base / paths[key]).is_file())  # Darknet ignores it
        for picture in _listed(base / paths[key], [base], images)
    ]
    label_of = {picture: finder.find(picture) for picture in dict(listed)}
    labels = [(picture, label_of[picture]) for picture, _ in listed]
    return _read(path, labels, (split for _, split in listed), names, problems, finder)


def _read(
    path: Path,
    labels: Collection[tuple[Path, Path | None]],
    splits: Iterable[str],
    named: tuple[tuple[str, ...], Path] | None,
    problems: list[Problem],
    finder: LabelFinder,
) -> Dataset:
    if not finder.pictures_of:
        if not exists(first := next(iter(labels))[0]):
            raise DcfgError(f"its first picture, {first}, is missing", "correct the paths", path)
        remedy = "labels lie beside the pictures, or in `labels` beside `images`"
        raise DcfgError("no labels found here", remedy, path)
    problems += ambiguous(finder.pictures_of, "it could describe {} or {}")
    found = list(_contents(zip(labels, splits, strict=True), problems))
    filled = [rows for _, rows in found if rows]
    drone = 2 * sum(map(visdrone.looks_like_visdrone, filled)) > len(filled)
    names = named[0] if named else None
    if drone:
        # A `.names` file here is more likely some model's than the categories'.
        listed = names if named and named[1].name.lower() == NAMES_FILE else None
        names = visdrone.category_names(listed)
    if named and names:
        cause = f"the classes are named here: {', '.join(names[:3])}" + ", ..." * (len(names) > 3)
        problems += [Problem("note", "names", Place(str(named[1])), cause)] * (not drone)
    read = visdrone.visdrone_sample if drone else yolo_sample
    samples = tuple(read(sample, rows, names, problems) for sample, rows in found)
    if not names:
        count = 1 + max((int(x.name) for sample in samples for x in sample.truths), default=-1)
        names = tuple(map(str, range(count)))
    numbered = list(names) == list(map(str, range(len(names))))
    return Dataset(path, tuple(dict.fromkeys(names)), samples, tuple(problems), numbered)


def _contents(
    entries: Iterable[tuple[tuple[Path, Path | None], str]], problems: list[Problem]
) -> Iterable[tuple[Sample, Rows]]:
    for (picture, label), split in entries:
        try:
            size = picture_header(picture).size
            yield Sample(picture, (), size, label, split=split), read_rows(label) if label else []
        except DcfgError as error:
            problems.append(Problem.of(error, "unreadable"))
        if not label:
            cause = "it has no label file, so it counts as holding no object"
            problems.append(Problem("note", "no label", Place(str(picture)), cause))


def _listed(listing: Path, bases: Sequence[Path], images: Path | None) -> list[Path]:
    entries = [_native(entry) for entry in read_list(listing)]
    if not entries:
        raise DcfgError("this list is empty", "list one picture per line", listing)
    if entries[0].suffix.lower() not in IMAGE_SUFFIXES:
        raise DcfgError(
            "this is not a list in a VOC folder, nor one of pictures",
            "VOC's lists lie in ImageSets/Main",
            listing,
        )
    if images:
        return [_moved(entry, images) for entry in entries]
    base = start_folder(listing, entries[:20], bases)
    return [base / entry for entry in entries]


def _moved(entry: Path, images: Path) -> Path:
    """By the longest end of its path that is there, since two folders may hold the same name."""
    parts = [x for x in entry.parts if x not in (entry.anchor, "..")]
    ends = (images.joinpath(*parts[start:]) for start in range(len(parts)))
    return next(filter(exists, ends), images / entry.name)


def _native(text: str) -> Path:
    return Path(PureWindowsPath(text).as_posix())


def _picture_folder(folder: Path) -> Path:
    """For a folder of labels alone, the `images` that it stands beside."""
    parts = folder.resolve().parts
    for up in (1, 2):
        if len(parts) > up and parts[-up].lower() in ("labels", "annotations"):
            beside = Path(*parts[:-up], "images", *parts[len(parts) - up + 1 :])
            if beside.is_dir():
                return beside
    return folder


def _holds_labels(path: Path) -> bool:
    """Not a list of pictures, a README or a licence."""
    try:
        return any(len(row) > 4 and all(map(REAL.fullmatch, row)) for _, row in read_rows(path)[:1])
    except DcfgError:
        return False
