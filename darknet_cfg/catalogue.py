"""The models that need no path."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

from darknet_cfg.formats.files import StrPath

EMBEDDED = "aerial-nano"


def located(cfg: StrPath | None) -> Path:
    """The cfg that a user means; by none, the embedded model's."""
    if cfg is None:
        return Path(str(files("darknet_cfg.weights") / f"{EMBEDDED}.cfg"))
    return Path(cfg)
