"""Datasets with a text file per picture: a YOLO or VisDrone folder, a list, or a `.data` file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from darknet_cfg.data import visdrone
from darknet_cfg.data.dataset import Dataset, Problem, Sample
from darknet_cfg.data.layouts import is_names_file, names_near, read_list, split_of
from darknet_cfg.data.rows import LabelFinder, Rows, read_rows
from darknet_cfg.data.yolo import yolo_sample
from darknet_cfg.errors import DcfgError, Place
from darknet_cfg.formats.datafile import read_data_file, start_folder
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
    pictures, finder = pictures_at(root), LabelFinder()
    by_stem = {label.stem: label for label in texts} if images else {}
    labels = {x: finder.find(x) or by_stem.get(x.stem) for x in pictures}
    splits = {x: split_of(x.relative_to(root).parts[:-1]) for x in pictures}
    used = {label.name for label in labels.values() if label}
    lost = (x for x in texts if x.name not in used and _holds_labels(x))
    orphans = [Problem("warning", "no picture", Place(str(x)), "it has no picture") for x in lost]
    names = names_near((label.parent for label in labels.values() if label), folder)
    return _read(folder, labels, splits, names, orphans, finder)


def read_listed(listing: Path) -> Dataset:
    """The pictures that a list names, as Darknet's `train.txt` does."""
    finder = LabelFinder()
    labels = {x: finder.find(x) for x in _listed(listing, [listing.parent])}
    folders = [label.parent for label in labels.values() if label]
    names = names_near([listing.parent], listing.parent) or names_near(folders, listing.parent)
    return _read(listing, labels, {}, names, [], finder)


def read_darknet(path: Path) -> Dataset:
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
    names = read_names(base / paths["names"]) if "names" in paths else None
    splits: dict[Path, str] = {}
    for key, split in (("test", "test"), ("valid", "val"), ("train", "train")):
        # A picture on several lists is one that training has seen. Darknet itself ignores `test`.
        if key in paths and (key != "test" or (base / paths[key]).is_file()):
            splits |= dict.fromkeys(_listed(base / paths[key], [base]), split)
    return _read(path, {x: finder.find(x) for x in splits}, splits, names, problems, finder)


def _read(
    path: Path,
    labels: Mapping[Path, Path | None],
    splits: Mapping[Path, str],
    names: Sequence[str] | None,
    problems: list[Problem],
    finder: LabelFinder,
) -> Dataset:
    if not any(labels.values()):
        remedy = "labels lie beside the pictures, or in `labels` beside `images`"
        raise DcfgError("no labels found here", remedy, path)
    for label, (first, *others) in finder.pictures_of.items():
        if others:
            cause = f"it could describe {first} or {others[0]}"
            problems.append(Problem("error", "ambiguous", Place(str(label)), cause, "rename one"))
    samples, found = [], list(_contents(labels, problems))
    filled = [rows for _, rows in found if rows]
    drone = 2 * sum(map(visdrone.looks_like_visdrone, filled)) > len(filled)
    for sample, rows in found:
        sample = (visdrone.visdrone_sample if drone else yolo_sample)(sample, rows, names, problems)
        samples.append(sample._replace(split=splits.get(sample.image, "")))
    if drone or names:
        classes = tuple(dict.fromkeys(names or visdrone.NAMES))
        return Dataset(path, classes, tuple(samples), tuple(problems))
    count = 1 + max((int(x.name) for sample in samples for x in sample.truths), default=-1)
    return Dataset(path, tuple(map(str, range(count))), tuple(samples), tuple(problems), True)


def _contents(
    labels: Mapping[Path, Path | None], problems: list[Problem]
) -> Iterable[tuple[Sample, Rows]]:
    for picture, label in labels.items():
        try:
            size = picture_header(picture).size
            yield Sample(picture, (), size, label), read_rows(label) if label else []
        except DcfgError as error:
            problems.append(Problem.of(error, "unreadable"))
        if not label:
            cause = "it has no label file, so it counts as holding no object"
            problems.append(Problem("note", "no label", Place(str(picture)), cause))


def _listed(listing: Path, bases: Sequence[Path]) -> list[Path]:
    entries = [_native(entry) for entry in read_list(listing)]
    if not entries:
        raise DcfgError("this list is empty", "list one picture per line", listing)
    if entries[0].suffix.lower() not in IMAGE_SUFFIXES:
        raise DcfgError(
            "this is not a list in a VOC folder, nor one of pictures",
            "VOC's lists lie in ImageSets/Main",
            listing,
        )
    base = start_folder(listing, entries[:20], bases)
    return [base / entry for entry in entries]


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
