"""Label files with a row of numbers per object, and one file per picture: YOLO's and VisDrone's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from darknet_cfg.data.dataset import Problem
from darknet_cfg.errors import DcfgError, Place
from darknet_cfg.formats.files import read_text

MAX_BYTES = 50_000_000

Rows = list[tuple[Place, list[str]]]

_PICTURE_FOLDERS = ("images", "jpegimages")
_LABEL_FOLDERS = ("labels", "annotations")


def read_rows(label: Path) -> Rows:
    """Each row's place and fields. Between semicolons or blanks, a comma is a decimal point."""
    rows, path = [], str(label)
    text = read_text(label, MAX_BYTES, "label file").replace('"', "")
    for number, line in enumerate(text.splitlines(), 1):
        fields = line.replace(";", " ").split()
        if "," in line:
            decimal = len(fields) > 1 and not any(x[0] == "," or x[-1] == "," for x in fields)
            fields = [x.replace(",", ".") for x in fields] if decimal else _at_commas(line)
        if fields and fields[0] != "#":
            rows.append((Place(path, number), fields))
    return rows


def numbers(fields: Sequence[str], at: Place, columns: str) -> list[float]:
    try:
        values = [float(field) for field in fields]
        if math.isfinite(sum(values)):
            return values
    except ValueError:
        pass
    raise DcfgError(f"`{' '.join(fields)[:80]}` is not a row of numbers", f"write {columns}", at)


def each_row(rows: Rows, problems: list[Problem], take: Callable[[Place, list[str]], None]) -> None:
    """A bad row becomes a problem, and the others are still read."""
    for at, fields in rows:
        try:
            take(at, fields)
        except DcfgError as error:
            problems.append(Problem.of(error, "bad row"))


class LabelFinder:
    """Finds a picture's `.txt`: beside it, or with `labels` or `annotations` for `images`."""

    def __init__(self, elsewhere: Iterable[Path] = ()) -> None:
        """Labels `elsewhere` are found by name, and among equals by their folders' names."""
        self._elsewhere: dict[str, list[Path]] = defaultdict(list)
        for label in elsewhere:
            self._elsewhere[label.stem].append(label)
        self._listings: dict[Path, dict[str, Path]] = {}
        self._places: dict[Path, list[Path]] = {}
        self.pictures_of: dict[Path, list[Path]] = defaultdict(list)

    def find(self, picture: Path) -> Path | None:
        folder = picture.parent
        if folder not in self._places:
            self._places[folder] = list(_label_folders(folder))
        near = (self._listing(place).get(picture.stem) for place in self._places[folder])
        found = self._elsewhere.get(picture.stem) or list(filter(None, near))[:1]
        if len(found) > 1:
            shared = [len({*x.parent.parts} & {*folder.parts}) for x in found]
            most = max(shared)
            found = [x for x, count in zip(found, shared, strict=True) if count == most]
        if len(found) > 1:
            cause = f"its labels could be {found[0]} or {found[1]}"
            raise DcfgError(cause, "name one folder of labels", picture)
        for label in found:
            self.pictures_of[label].append(picture)
        return found[0] if found else None

    def _listing(self, folder: Path) -> dict[str, Path]:
        if folder not in self._listings:
            files = folder.iterdir() if folder.is_dir() else ()
            self._listings[folder] = {x.stem: x for x in files if x.suffix.lower() == ".txt"}
        return self._listings[folder]


def _label_folders(folder: Path) -> Iterator[Path]:
    yield folder
    parts = folder.parts if folder.name not in ("", "..") else folder.resolve().parts
    for position in reversed(range(len(parts))):
        if parts[position].lower() in _PICTURE_FOLDERS:
            for name in (x for word in _LABEL_FOLDERS for x in (word, word.title())):
                yield Path(*parts[:position], name, *parts[position + 1 :])


def _at_commas(line: str) -> list[str]:
    return line.replace(",", " ").replace(";", " ").split()
