"""Reading and writing pictures."""

from __future__ import annotations

import shutil
import warnings
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.arrays import Image
from darknet_cfg.formats.files import IMAGE_SUFFIXES, StrPath, files_under, read_bytes, write_files

MAX_BYTES = 500_000_000
MAX_PIXELS = 2**30  # OpenCV's own limit
ANNOTATED = ".detected.jpg"  # marks our own pictures, which may be replaced
PREVIEW = ".preview.jpg"


#: A folder of pictures, or their paths.
Photos = StrPath | list[Path]

_MAX_JPEG_SIDE = 65_500
_OURS = (ANNOTATED, PREVIEW)
_ORIENTATION = 0x0112  # the EXIF tag
_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".bmp": "BMP"}


class Header(NamedTuple):
    stored_size: tuple[int, int]  # height and width
    orientation: int  # as EXIF numbers it, from 1 to 8
    format: str

    @property
    def turned(self) -> bool:
        return self.orientation > 1

    @property
    def size(self) -> tuple[int, int]:
        """As it is shown, and as `read_image` gives it."""
        height, width = self.stored_size
        return (width, height) if self.orientation >= 5 else (height, width)


def picture_header(path: Path, *, decode: bool = False) -> Header:
    """By the file's content. `decode` also reads the pixels, to find a damaged file."""
    from PIL import Image as Pillow

    try:
        with warnings.catch_warnings(action="ignore"), Pillow.open(path) as picture:
            # For a PNG, `getexif` would decode the pixels.
            exif = picture.getexif() if picture.format != "PNG" or "exif" in picture.info else {}
            turn = exif.get(_ORIENTATION, 1)
            width, height = picture.size
            if picture.format == "TIFF":  # Pillow turns these itself
                turn = 1
            if decode:
                picture.draft(None, (1, 1))
                picture.load()
            return Header((height, width), turn if turn in range(1, 9) else 1, picture.format or "")
    except FileNotFoundError as error:
        raise DcfgError("this picture is missing", "correct the labels' list", path) from error
    except Pillow.DecompressionBombError:
        height, width = read_image(path).shape[:2]
        return Header((height, width), 1, "")
    except (OSError, SyntaxError, ValueError) as error:
        remedy = "replace or remove it"
        raise DcfgError(f"this is not a readable picture: {error}", remedy, path) from error


def copy_upright(source: Path, target: Path) -> None:
    """Byte for byte, unless EXIF data turns it or its content is not what `target` is called."""
    header = picture_header(source)
    same = _FORMATS.get(target.suffix, header.format) == header.format.replace("MPO", "JPEG")
    if same and not header.turned:
        shutil.copyfile(source, target)
    else:
        write_image(target, read_image(source))


def pictures_at(source: Path) -> list[Path]:
    """The file itself, or the pictures under a folder, less those that dcfg drew on."""
    if not source.exists():
        raise DcfgError("there is no such file or folder", at=source)
    if not source.is_dir():
        return [source]
    paths = [x for x in files_under(source, IMAGE_SUFFIXES) if not x.name.endswith(_OURS)]
    if not paths:
        raise DcfgError("this folder has no pictures", at=source)
    return paths


def read_image(path: StrPath) -> Image:
    """8-bit RGB, whatever the file's suffix says. Its EXIF rotation is applied."""
    content = np.frombuffer(read_bytes(Path(path), MAX_BYTES, "picture"), np.uint8)
    try:
        pixels = cv2.imdecode(content, cv2.IMREAD_COLOR_RGB)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            cause = f"this picture is over the limit of {MAX_PIXELS:,} pixels"
            raise DcfgError(cause, "cut it into parts", path) from error
        pixels = None
    if pixels is None:
        raise DcfgError(
            "this is not a picture that OpenCV can read", "save it as JPEG or PNG", path
        )
    return np.asarray(pixels, np.uint8)


def as_image(source: StrPath | Image) -> Image:
    if not isinstance(source, np.ndarray):
        return read_image(source)
    if source.dtype != np.uint8 or source.ndim < 2 or source.shape[2:] not in ((), (1,), (3,)):
        raise DcfgError(
            f"a picture is a uint8 array of height x width x RGB, not {source.dtype} {source.shape}"
        )
    if not source.size:
        raise DcfgError("the picture is empty")
    return np.broadcast_to(np.atleast_3d(source), (*source.shape[:2], 3))


def fit_for_jpeg(image: Image) -> Image:
    """Shrunk if a side is longer than a JPEG's can be, as in a strip from a survey flight."""
    zoom = _MAX_JPEG_SIDE / max(image.shape[:2])
    if zoom >= 1:
        return image
    size = [max(1, int(zoom * side)) for side in image.shape[1::-1]]
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)


def write_image(path: Path, image: Image) -> None:
    encoded, content = cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    if not encoded:
        raise DcfgError(f"a picture of this size cannot be saved as {path.suffix}", at=path)
    write_files({path: [content.data]})
