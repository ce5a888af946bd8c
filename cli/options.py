"""Arguments and options that several commands share, and loading the model that they name."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from darknet_cfg.formats.cfg import read_cfg
from darknet_cfg.graph.misreadings import misreadings
from darknet_cfg.graph.network import Network, load_companions

from .output import note

F = TypeVar("F", bound=Callable[..., Any])

# Existence is not checked here: a missing file is bad input (exit 1), not bad usage (exit 2).
PATH = click.Path(path_type=Path, readable=False)

_MAX_WARNINGS = 10


class Number(click.FloatRange):
    """A range that NaN is not in."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def example(*commands: str) -> str:
    """An epilog that click does not reflow."""
    return "\b\nExample:\n" + "\n".join(f"  {command}" for command in commands)


names_option = click.option(
    "--names", type=PATH, help="Class names, one per line.  [default: the .names beside the cfg]"
)
model_arguments = together(
    click.argument("cfg", type=PATH),
    click.argument("weights", type=PATH, required=False),
    names_option,
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
output_options = together(
    click.option("-o", "--output", metavar="PREFIX", help="Write PREFIX.cfg, .weights and .names."),
    click.option("--force", is_flag=True, help="Replace files that exist."),
)
detector_options = together(
    click.option(
        "--engine", type=click.Choice(["onnx", "numpy"]), default="onnx", show_default=True
    ),
    click.option(
        "--threshold",
        type=Number(0, 1),
        default=0.25,
        show_default=True,
        help="The confidence above which a detection counts.",
    ),
    click.option(
        "--nms",
        type=Number(0, 1),
        default=0.45,
        show_default=True,
        help="The overlap above which the weaker of two boxes goes.",
    ),
    click.option(
        "--letterbox/--no-letterbox",
        default=None,
        help="Keep the pictures' aspect ratio.  [default: the cfg's letter_box]",
    ),
)


def load_model(
    cfg: Path, weights: Path | None, names: Path | None, *, partial: bool = False
) -> Network:
    """Load a model, first warning of misread lines: they often explain an error that follows."""
    network = Network(read_cfg(cfg))
    found = list(misreadings(network.cfg))
    for misreading in found[:_MAX_WARNINGS]:
        note(f"warning: {misreading.at}: {misreading.cause}; {misreading.remedy}")
    if len(found) > _MAX_WARNINGS:
        note(f"warning: {cfg}: {len(found) - _MAX_WARNINGS} more such lines")
    return load_companions(network, weights, names, partial=partial)
