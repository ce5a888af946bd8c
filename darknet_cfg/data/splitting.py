"""Dividing a dataset so that no picture has a copy, changed or not, on the other side."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from darknet_cfg.data.dataset import Dataset, Problem, Sample
from darknet_cfg.errors import DcfgError

# Ours, and Roboflow's. These mark a copy whether or not its original is there.
_SURE = re.compile(
    r"(\.aug\d+(?P<others>(\+[0-9a-f]{8})*))+$|(_[a-zA-Z]{3,4})?\.rf\.[0-9a-f]{16,}$"
)
_LIKELY = re.compile(
    r"[ ._-]+(aug|augmented|flip|flipped|[hv]flip|mirror|rot|rotate|rotated|noise|noisy|blur|bright"
    r"|dark|exposure|crop|copy|\(\d+\))[ ._-]?\d*$",
    re.IGNORECASE,
)


def copy_name(sample: Sample, number: int, others: Sequence[Sample] = ()) -> str:
    """The stem of an augmented copy, which names every picture that it shows."""
    marks = dict.fromkeys(mark for x in (sample, *others) for mark in _sources(x.image.stem, ()))
    tail = "".join(f"+{mark}" for mark in list(marks)[1:])
    return f"{_family(sample.image.stem, ())}.aug{number}{tail}"


def split(dataset: Dataset, val: float = 0.15, test: float = 0.0, seed: int = 0) -> Dataset:
    """The shares count originals. A picture stitched from several sides is left out."""
    if not (val > 0 and test >= 0 and val + test < 1):
        raise DcfgError("val must be above 0, and val and test together below 1")
    stems = {sample.image.stem for sample in dataset.samples}
    sources = [_sources(sample.image.stem, stems) for sample in dataset.samples]
    twin_of = _Twins(dataset.samples, [marks[0] for marks in sources])
    families = sorted({twin_of(x[0]) for x in sources}, key=lambda x: _digest(f"{seed} {x}"))
    counts = [max(1, round(share * len(families))) if share else 0 for share in (val, test)]
    if sum(counts) >= len(families):
        cause = f"{len(families)} distinct pictures are too few to split"
        raise DcfgError(cause, "add more", dataset.path)
    sides = ["val"] * counts[0] + ["test"] * counts[1] + ["train"] * len(families)
    side_of, samples, problems = dict(zip(families, sides, strict=False)), [], []
    for sample, marks in zip(dataset.samples, sources, strict=True):
        own, *others = (side_of.get(twin_of(mark)) for mark in marks)
        if set(others) <= {own, None}:
            samples.append(sample._replace(split=own or ""))
        else:
            cause = "it is stitched from pictures of several sides, and is left out"
            problems.append(Problem("note", "stitched across", sample.place(), cause))
    return dataset.with_samples(samples, problems)


def _sources(stem: str, stems: Collection[str]) -> list[str]:
    """A mark for each picture that this one shows, its own family's first."""
    match = _SURE.search(stem)
    return [
        _digest(_family(stem, stems)),
        *re.findall("[0-9a-f]{8}", (match and match["others"]) or ""),
    ]


def _family(stem: str, stems: Collection[str]) -> str:
    stem = _SURE.sub("", stem) or stem
    base = stem
    while (shorter := _LIKELY.sub("", base)) != base:
        base = shorter
        stem = base if base in stems else stem
    return stem


class _Twins:
    """Joins the families that hold the same file under different names."""

    def __init__(self, samples: Sequence[Sample], marks: Sequence[str]) -> None:
        self._joined: dict[str, str] = {}
        by_size = defaultdict(list)
        for sample, mark in zip(samples, marks, strict=True):
            by_size[sample.image.stat().st_size].append((sample.image, mark))
        first: dict[bytes, str] = {}
        for path, mark in (x for alike in by_size.values() if alike[1:] for x in alike):
            other = first.setdefault(hashlib.sha256(path.read_bytes()).digest(), mark)
            low, high = sorted((self(mark), self(other)))
            if low != high:
                self._joined[high] = low

    def __call__(self, mark: str) -> str:
        path = []
        while mark in self._joined:
            path.append(mark)
            mark = self._joined[mark]
        self._joined.update(dict.fromkeys(path, mark))
        return mark


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]
