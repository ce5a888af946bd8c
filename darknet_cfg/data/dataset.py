"""Labelled pictures, whatever format they came in."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from darknet_cfg.errors import DcfgError, Place

Box = tuple[float, float, float, float]


class Truth(NamedTuple):
    name: str
    xyxy: Box  # in pixels, from the picture's top left corner
    crowd: bool = False  # never a miss, and any number of detections inside it are excused
    difficult: bool = False  # never a miss, and one detection of it is excused


class Sample(NamedTuple):
    image: Path
    truths: Sequence[Truth]
    size: tuple[int, int] = (0, 0)  # height and width as the labels give them; 0 if they do not
    label: Path | None = None
    lines: Sequence[int] = ()  # of the truths in `label`, where the format has lines
    #: Regions in which nothing was labelled, so that nothing counts.
    ignored: Sequence[Box] = ()
    split: str = ""

    def place(self, truth: int | None = None) -> Place:
        line = self.lines[truth] if truth is not None and self.lines else 0
        return Place(str(self.label or self.image), line)


class Problem(NamedTuple):
    """Nothing uses a dataset with an `error`. A `darknet` problem is one for Darknet alone."""

    severity: Literal["error", "darknet", "warning", "note"]
    #: What it is counted as, such as "clipped".
    kind: str
    at: Place
    cause: str
    remedy: str = ""

    @classmethod
    def of(cls, error: DcfgError, kind: str) -> Problem:
        at = error.at if isinstance(error.at, Place) else Place(str(error.at))
        return cls("error", kind, at, error.cause, error.remedy)


@dataclass(frozen=True)
class Dataset:
    path: Path
    names: tuple[str, ...]
    samples: tuple[Sample, ...]
    problems: tuple[Problem, ...] = ()
    #: Whether the names are only the positions of classes that no file names.
    numbered: bool = False

    def with_samples(self, samples: Iterable[Sample], problems: Iterable[Problem] = ()) -> Dataset:
        """`problems` are added to those that it has."""
        return replace(self, samples=tuple(samples), problems=(*self.problems, *problems))

    def part(self, split: str) -> Dataset:
        return self.with_samples(x for x in self.samples if x.split == split)

    def by_position(self, names: Sequence[str]) -> dict[str, str]:
        """For `numbered` classes: the name that each has in this list."""
        return dict(zip(self.names, names, strict=False))

    def usable(self) -> Dataset:
        """Itself, unless it has an error."""
        errors = [x for x in self.problems if x.severity == "error"]
        if errors:
            more = f"; `dcfg dataset check` lists {len(errors) - 1:,} more" * (len(errors) > 1)
            raise DcfgError(errors[0].cause, (errors[0].remedy + more).lstrip("; "), errors[0].at)
        return self


def trained_on(dataset: Dataset) -> list[Sample]:
    return [sample for sample in dataset.samples if sample.split in ("", "train")]


def ambiguous(matches: Mapping[Path, Sequence[Path]], cause: str) -> list[Problem]:
    """An error at each file that matches several; `cause` has a `{}` for two of them."""
    return [
        Problem("error", "ambiguous", Place(str(path)), cause.format(*others[:2]), "rename one")
        for path, others in matches.items()
        if len(others) > 1
    ]
