"""Where pictures come from: files, folders, videos and cameras, read one at a time."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.arrays import Image
from darknet_cfg.formats.files import IMAGE_SUFFIXES, files_under
from darknet_cfg.images import pictures_at, read_image
from darknet_cfg.progress import SILENT, Progress

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".ts", ".mts", ".h264"),
)

ANNOTATED_VIDEO = ".detected.mp4"

_STREAMS = ("rtsp://", "rtsps://", "rtmp://", "http://", "https://", "/dev/video")
_USUAL_FPS = 25.0
_WHOLE_SHARE = 0.9  # of the frames in its header, which some formats only estimate


class Source(NamedTuple):
    name: str
    #: A relative path of its own, without a suffix, for the files that are made of it.
    stem: str
    kind: str  # "picture", "video" or "camera"


class Frame(NamedTuple):
    source: Source
    #: Of a video or a camera. A picture is read only when `image` is called, by any thread.
    number: int | None = None
    pixels: Image | None = None
    fps: float = _USUAL_FPS

    def image(self) -> Image:
        return read_image(self.source.name) if self.pixels is None else self.pixels


def sources_in(given: Sequence[str]) -> list[Source]:
    """A folder stands for its pictures, or without any for its videos; a number for a camera."""
    sources: dict[str, Source] = {}
    copies: dict[str, int] = {}
    for source in (x for text in given for x in _expanded(text)):
        stem = source.stem
        while stem.casefold() in copies:
            copies[stem.casefold()] += 1
            stem = f"{stem}-{copies[stem.casefold()]}"
        copies[stem.casefold()] = 1
        sources.setdefault(source.name, source._replace(stem=stem))
    return list(sources.values())


def _expanded(text: str) -> list[Source]:
    path = Path(text)
    if text.lower().startswith(_STREAMS) or (
        text.isdecimal() and len(text) < 3 and not path.exists()
    ):
        return [
            Source(text, time.strftime("camera-%Y%m%d-%H%M%S"), "camera")
        ]  # never an earlier recording's
    if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
        return [Source(str(path), path.stem, "video")]
    root = path if path.is_dir() else path.parent
    kinds = dict.fromkeys(videos_under(path), "video")
    if not kinds or files_under(path, IMAGE_SUFFIXES):
        kinds = dict.fromkeys(pictures_at(path), "picture")
    return [Source(str(x), str(x.relative_to(root).with_suffix("")), y) for x, y in kinds.items()]


def videos_under(folder: Path) -> list[Path]:
    return [x for x in files_under(folder, VIDEO_SUFFIXES) if not x.name.endswith(ANNOTATED_VIDEO)]


def frame_count(source: Source) -> float:
    """As a video's header gives it; infinite where that is unknown."""
    if source.kind != "video":
        return 1 if source.kind == "picture" else math.inf
    total = _capture(source).get(cv2.CAP_PROP_FRAME_COUNT)
    return total if total > 0 else math.inf


def frames_of(source: Source, progress: Progress = SILENT) -> Iterator[Frame]:
    if source.kind == "picture":
        yield Frame(source)
        return
    capture = _opened(source)
    fps, total = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
    try:
        for number in count():
            read, bgr = capture.read()
            if not read and not number:
                raise DcfgError("it gives no frame that OpenCV can read", at=source.name)
            if not read and source.kind == "video" and number < _WHOLE_SHARE * total - 2:
                progress.note(
                    f"warning: {source.name} ends after {number:,} of {total:,.0f} frames"
                )
            if not read:
                return
            pixels = np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)
            yield Frame(source, number, pixels, fps if 0 < fps < 1000 else _USUAL_FPS)
    finally:
        capture.release()


def _capture(source: Source) -> cv2.VideoCapture:
    if source.kind == "video":  # by an absolute path, which FFmpeg cannot take for a protocol
        return cv2.VideoCapture(str(Path(source.name).absolute()))
    return cv2.VideoCapture(int(source.name) if source.name.isdecimal() else source.name)


def _opened(source: Source) -> cv2.VideoCapture:
    capture = _capture(source)
    if not capture.isOpened():
        remedy = "save it as an H.264 .mp4" if source.kind == "video" else "check that it is on"
        raise DcfgError(f"OpenCV cannot open this {source.kind}", remedy, source.name)
    return capture
