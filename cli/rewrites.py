"""Reporting a rewrite: before and after, the check, the files and the verdict."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknet_cfg.graph.network import Network
from darknet_cfg.graph.summary import totals

from .output import megabytes, say, say_table

if TYPE_CHECKING:
    from darknet_cfg.compress.drift import Drift


def rewrite_json(
    before: Network, after: Network, drift: Drift | None, files: Mapping[str, Path]
) -> dict[str, Any]:
    return {
        "before": totals(before),
        "after": totals(after),
        "drift": asdict(drift) if drift else None,
        "files": {kind: str(path) for kind, path in files.items()},
    }


def say_costs(before: Network, after: Network, *more: tuple[str, str, str, str]) -> None:
    rows = [
        (label, show(old), show(new), f"{new / old:.0%}" if old else "")
        for label, show, old, new in (
            ("layers", "{}".format, len(before.layers), len(after.layers)),
            ("parameters", "{:,}".format, before.params, after.params),
            ("MB", megabytes, before.weights_bytes, after.weights_bytes),
            ("BFLOPs", "{:.3f}".format, before.bflops, after.bflops),
        )
    ]
    say_table(("", "before", "after", "left"), [*rows, *more], "<>>>")


def say_drift(drift: Drift) -> None:
    if drift.exact:
        say(f"Check: the outputs are unchanged (largest difference {drift.largest:.1g}).")
    else:
        say(
            f"Check: the outputs moved by {drift.relative:.1%} of their variation"
            f" (largest difference {drift.largest:.3g})."
        )


def say_written(files: Mapping[str, Path]) -> None:
    say(f"Wrote {', '.join(sorted(map(str, files.values())))}")


def training_command(network: Network, files: Mapping[str, Path]) -> str:
    pair = [str(files[kind]) for kind in ("cfg", "weights") if kind in files]
    mode = "detector" if network.heads else "classifier"
    return shlex.join(["darknet", mode, "train", "YOUR.data", *pair])
