"""Reporting a rewrite: before and after, the check, the files and the verdict."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknet_cfg.graph.network import Network, totals

from .output import megabytes, say, say_table

if TYPE_CHECKING:
    from darknet_cfg.compress.drift import Drift


def rewrite_json(
    before: Network, after: Network, drift: Drift | None, files: Mapping[str, Path]
) -> dict[str, Any]:
    return {
        "before": totals(before.layers),
        "after": totals(after.layers),
        "drift": asdict(drift) if drift else None,
        "files": {kind: str(path) for kind, path in files.items()},
    }


def cost_rows(
    before: Network, after: Network, latency: Mapping[str, float] | None = None
) -> list[tuple[str, str, str, str]]:
    figures: list[tuple[str, Callable[[float], str], float, float]] = [
        ("layers", "{}".format, len(before.layers), len(after.layers)),
        ("parameters", "{:,}".format, before.params, after.params),
        ("MB", megabytes, before.weights_bytes, after.weights_bytes),
        ("BFLOPs", "{:.3f}".format, before.bflops, after.bflops),
    ]
    if latency:
        figures.append(("ms, measured here", "{:.2f}".format, latency["before"], latency["after"]))
    return [
        (label, show(old), show(new), f"{new / old:.0%}" if old else "")
        for label, show, old, new in figures
    ]


def say_costs(rows: Sequence[Sequence[str]]) -> None:
    say_table(("", "before", "after", "left"), rows, "<>>>")
    say()


def drift_text(drift: Drift) -> str:
    if drift.exact:
        return f"Check: the outputs are unchanged (largest difference {drift.largest:.1g})."
    return (
        f"Check: on a drawn picture the outputs moved by {drift.relative:.1%} of their variation"
        f" (largest difference {drift.largest:.3g})."
    )


def say_written(files: Mapping[str, Path]) -> None:
    say(f"Wrote {', '.join(sorted(map(str, files.values())))}")


def training_command(network: Network, files: Mapping[str, Path]) -> str:
    pair = [str(files[kind]) for kind in ("cfg", "weights") if kind in files]
    if network.heads:
        return shlex.join(["dcfg", "train", pair[0], "--data", "YOUR_DATA"])
    return shlex.join(["darknet", "classifier", "train", "YOUR.data", *pair])
