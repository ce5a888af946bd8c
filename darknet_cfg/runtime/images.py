"""Reading and writing pictures."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.arrays import Image
from darknet_cfg.formats.files import IMAGE_SUFFIXES, StrPath, files_under, read_bytes, write_files

MAX_BYTES = 500_000_000
ANNOTATED = ".detected.jpg"  # marks our own pictures, which may be replaced


def pictures_at(source: Path) -> list[Path]:
    """The file itself, or the pictures under a folder, less those that dcfg annotated."""
    if not source.exists():
        raise DcfgError("there is no such file or folder", at=source)
    if not source.is_dir():
        return [source]
    paths = [x for x in files_under(source, IMAGE_SUFFIXES) if not x.name.endswith(ANNOTATED)]
    if not paths:
        raise DcfgError("this folder has no pictures", at=source)
    return paths


def read_image(path: StrPath, *, upright: bool = True) -> Image:
    """8-bit RGB, whatever the file's suffix says. `upright` applies its EXIF rotation."""
    content = np.frombuffer(read_bytes(Path(path), MAX_BYTES, "picture"), np.uint8)
    flags = cv2.IMREAD_COLOR | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION)
    try:
        bgr = cv2.imdecode(content, flags)
    except cv2.error:
        bgr = None
    if bgr is None:
        raise DcfgError(
            "this is not a picture that OpenCV can read", "save it as JPEG or PNG", path
        )
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)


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


def write_image(path: Path, image: Image) -> None:
    encoded, content = cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    if not encoded:
        raise DcfgError(f"a picture of this size cannot be saved as {path.suffix}", at=path)
    write_files({path: [content.data]})
