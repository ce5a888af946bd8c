"""D6: `.data` files and the lists that they name."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from darknet_cfg.errors import DcfgError, Place, closest
from darknet_cfg.formats.cfg import BOM
from darknet_cfg.formats.datafile import MAX_LIST_BYTES, exists
from darknet_cfg.formats.files import read_bytes
from darknet_cfg.formats.values import to_int
from darknet_cfg.review.rule import Finding, rule
from darknet_cfg.review.rules.companions import names_findings
from darknet_cfg.review.rules.text import lone_returns
from darknet_cfg.review.subjects import DataFile

LISTS = ("train", "valid", "difficult")
KEYS = (*LISTS, "names", "backup", "classes", "saveweights", "savelast")
OTHER_KEYS = ("eval", "results", "map", "test", "labels", "top", "topk_data", "leaves", "tree")

_LABELLED_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".tiff")


@rule("D601", "warning", DataFile)
def data_key(data: DataFile) -> Iterable[Finding]:
    """A `.data` key is unknown, set twice, or missing. A missing `names` is an error.

    A byte-order mark hides the first key.
    """
    section = data.section
    yield from lone_returns(section.path, "".join(line.ending for line in section.lines[1:]))
    if data.bom:
        yield Finding(
            Place(section.path, 1),
            "the file starts with an invisible byte-order mark (BOM), which hides its first key",
            "save it as UTF-8 without BOM",
            severity="error",
        )
    for line in section.lines:
        at = Place(section.path, line.number)
        if line.is_option and (line.key not in (*KEYS, *OTHER_KEYS) or not line.value):
            meant = closest(line.key, KEYS)
            remedy = f"write it as {meant}=VALUE" if meant else "remove it"
            yield Finding(at, f"Darknet ignores `{line.text.strip()}`", remedy)
        elif line.is_option and (first := section.options[line.key]) is not line:
            message = f"Darknet ignores this {line.key}: the first wins, on line {first.number}"
            yield Finding(at, message, "keep one of the two lines")
    if not (section.get("names") or section.get("labels")):
        message, remedy = "there is no names key", "add names=PATH, for a file of class names"
        yield Finding(section.place(), message, remedy, severity="error")
    if section.get("train") and not section.get("backup"):
        message = "there is no backup key, so Darknet saves into /backup/"
        yield Finding(section.place("train"), message, "add backup=FOLDER")


@rule("D602", "error", DataFile)
def data_path(data: DataFile) -> Iterable[Finding]:
    """A file that a `.data` file names is missing, or its path holds a space or a comment.

    Darknet deletes spaces even inside a path, whatever the quoting. It resolves paths from where
    it is started; dcfg tries the current folder, the file's own, and three above that.
    """
    for key in (*LISTS, "names", "backup"):
        if path := data.path(key):
            line, at = data.section.options[key], data.section.place(key)
            if line.text.partition("=")[2].strip() != line.value:
                remedy = "use a path without spaces, such as a symbolic link, and no comment"
                yield Finding(at, f"Darknet will open {line.value}", remedy)
            elif key != "backup" and not exists(path):
                remedy = "correct the path; it counts from the folder where Darknet is started"
                yield Finding(at, f"{line.value} does not exist", remedy)


@rule("D603", "error", DataFile)
def backup_folder(data: DataFile) -> Iterable[Finding]:
    """Darknet does not create the `backup` folder, and finds out at its first save."""
    path = data.path("backup")
    if path and data.section.get("train") and not (exists(path) and path.is_dir()):
        message = f"{data.section.get('backup')} is not a folder, so the first save ends training"
        yield Finding(data.section.place("backup"), message, f"create the folder {path}")


@rule("D604", "error", DataFile)
def picture_list(data: DataFile) -> Iterable[Finding]:
    """A list of pictures is empty, has blank lines, or names pictures that are missing.

    Darknet takes each line as it is, spaces and all. It finds labels only for jpg, jpeg, png, bmp,
    ppm and tiff, in all lower or all upper case.
    """
    for path in dict.fromkeys(filter(None, map(data.path, LISTS))):
        if exists(path):
            try:
                content = read_bytes(path, MAX_LIST_BYTES, "list of pictures")
            except DcfgError as error:
                yield Finding.of(error)
            else:
                yield from _list_findings(path, content.decode("utf-8", "surrogateescape"), data)


@rule("D605", "error", DataFile)
def data_classes(data: DataFile) -> Iterable[Finding]:
    """`classes`, the names file and the cfg named with the `.data` file give different counts."""
    written = data.section.get("classes")
    classes = None if written is None else to_int(written)
    if data.model and data.model.heads:
        trained = data.model.heads[-1].classes
        if classes not in (None, trained):
            message = f"classes={written}, but {data.model.cfg.path} has {trained}"
            yield Finding(data.section.place("classes"), message, "make them equal")
        classes = trained
    if (names := data.path("names")) and exists(names) and not data.section.get("labels"):
        yield from names_findings(names, classes)


def _list_findings(path: Path, text: str, data: DataFile) -> Iterable[Finding]:
    if findings := [*lone_returns(path, text)]:
        yield from findings
        return
    entries = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    if not entries:
        yield Finding(path, "this list is empty", "list one picture per line")
    found: dict[tuple[str, str], list[int]] = {}
    for number, entry in enumerate(entries, 1):
        if problem := _entry_problem(entry, data.base):
            found.setdefault(problem, []).append(number)
    for (message, remedy), numbers in found.items():
        more = f" (and on {len(numbers) - 1:,} more lines)" * (len(numbers) > 1)
        yield Finding(Place(str(path), numbers[0]), message + more, remedy)


def _entry_problem(entry: str, base: Path) -> tuple[str, str] | None:
    suffix = "." + entry.rpartition(".")[2]
    if entry.startswith(BOM):
        return "a byte-order mark (BOM) is part of this path", "save it as UTF-8 without BOM"
    if not entry.strip():
        return "Darknet takes this blank line for a picture", "remove the blank lines"
    if entry != entry.strip():
        return "Darknet keeps the spaces around this path", "remove them"
    if not exists(base / entry):
        return "this picture does not exist", "correct the path, which counts as in the .data file"
    if suffix.lower() not in _LABELLED_SUFFIXES or suffix not in (suffix.lower(), suffix.upper()):
        return (
            "Darknet finds no label file for this kind of name",
            "save the picture as .jpg or .png",
        )
    return None
