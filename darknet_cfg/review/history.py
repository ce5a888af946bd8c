"""The cfgs that changed in a git repository since some commit."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.cfg import MAX_BYTES
from darknet_cfg.formats.files import read_bytes
from darknet_cfg.review.discovery import is_darknet


class Version(NamedTuple):
    path: Path  # from the current folder
    content: bytes


def changed_cfgs(
    ref: str, paths: Sequence[Path] = ()
) -> Iterator[tuple[Version | None, Version | None]]:
    """Each Darknet cfg as it was where HEAD left `ref`, and as it is in the working tree."""
    root = Path(_git("rev-parse", "--show-cdup").decode().strip())
    remedy = f"check the name {ref}; in CI, fetch the whole history"
    commit = _git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", remedy=remedy)
    base = _git("merge-base", commit.decode().strip(), "HEAD", remedy=remedy).decode().strip()
    for path in paths:
        if not path.exists() and not _git("ls-tree", base, "--", str(path)):
            raise DcfgError("there is no such file or folder, now or at the base", at=path)
    within = ["--", *map(str, paths or [root])]
    fields = _names("diff", "--name-status", "-z", "--find-renames", "--no-relative", base, *within)
    changes: list[tuple[str | None, str | None]] = []
    for status in fields:
        first = next(fields)
        last = next(fields) if status[0] in "RC" else first
        changes.append((None if status[0] in "AC" else first, None if status[0] == "D" else last))
    untracked = _names("ls-files", "-z", "--others", "--exclude-standard", "--full-name", *within)
    changes += [(None, name) for name in untracked]
    for old_name, new_name in changes:
        old = new = None
        if old_name and old_name.lower().endswith(".cfg"):
            old = Version(root / old_name, _git("cat-file", "blob", f"{base}:{old_name}"))
        if new_name and new_name.lower().endswith(".cfg") and (root / new_name).is_file():
            new = Version(root / new_name, read_bytes(root / new_name, MAX_BYTES, "cfg"))
        if old and not is_darknet(old.path.name, old.content):
            old = None
        if old or (new and is_darknet(new.path.name, new.content)):
            yield old, new


def _names(*arguments: str) -> Iterator[str]:
    return map(os.fsdecode, _git(*arguments).split(b"\0")[:-1])


def _git(*arguments: str, remedy: str = "run this inside a git repository") -> bytes:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError as error:
        raise DcfgError("--base needs git, which is not on the PATH", "install git") from error
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip() or "there is no common ancestor"
        raise DcfgError(f"git {arguments[0]} failed: {reason}", remedy)
    return done.stdout
