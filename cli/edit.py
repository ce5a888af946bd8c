"""`dcfg edit`."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.values import REAL
from darknet_cfg.graph.network import Network, file_stem
from darknet_cfg.review.diffing import Difference, diff
from darknet_cfg.rewrite.anchors import Anchor
from darknet_cfg.rewrite.classes import class_numbers, keep_classes
from darknet_cfg.rewrite.retargeting import Edited, Edits

from .options import (
    class_options,
    example,
    input_option,
    json_option,
    load_model,
    output_options,
    pair_arguments,
    seed_option,
    wanted_classes,
    words,
)
from .output import note, say, say_json
from .rewrites import cost_rows, drift_text, rewrite_json, say_costs, say_written, training_command

if TYPE_CHECKING:
    from darknet_cfg.compress.drift import Drift

_MAX_CHANGES = 12
_TYPOS = ("D1",)  # the rules for text that Darknet reads otherwise than it looks


def _pairs(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if param.name == "activation":
        texts = tuple(word.lower() for text in texts for word in words(text))
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not of the form {param.metavar}.")
    return {key.strip(): value.strip() for key, _, value in (x.partition("=") for x in texts)}


def _anchors(ctx: click.Context, param: click.Parameter, text: str | None) -> list[Anchor]:
    if text is None:
        return []
    numbers = re.findall(r"[^\s,;xX()\[\]]+", text.strip().removeprefix("anchors").lstrip(" ="))
    if not numbers or len(numbers) % 2 or not all(map(REAL.fullmatch, numbers)):
        raise click.BadParameter("give a width and a height for each, such as '10,14 23,27'.")
    return list(zip(map(float, numbers[::2]), map(float, numbers[1::2]), strict=True))


@click.command(
    "edit",
    epilog=example(
        "dcfg edit yolov4-tiny.cfg --classes 3 --input 608x352 --set net.subdivisions=16",
        "dcfg edit yolov4.cfg --keep-classes person,car --activation mish=leaky",
        "dcfg edit yolov4-tiny.cfg --cut 29",
    ),
)
@pair_arguments
@class_options
@click.option("--keep-classes", "kept", multiple=True, metavar="A,B", help="Cut all other classes.")
@input_option
@click.option(
    "--anchors",
    callback=_anchors,
    metavar="'W,H W,H'",
    help="In pixels of the input; for [region], in cells.",
)
@click.option(
    "--activation", multiple=True, callback=_pairs, metavar="OLD=NEW", help="Swap an activation."
)
@click.option(
    "--set",
    "values",
    multiple=True,
    callback=_pairs,
    metavar="SECTION.KEY=VALUE",
    help="Set a key in net, in a layer by its number, or in every layer of a kind.",
)
@click.option(
    "--cut", type=click.IntRange(1), metavar="N", help="Write layers 0 to N-1 as PREFIX.conv.N."
)
@seed_option
@output_options
@json_option
def command(
    cfg: Path,
    weights: Path | None,
    classes: str | None,
    names: Path | None,
    kept: tuple[str, ...],
    input_size: tuple[int, int] | None,
    anchors: list[Anchor],
    activation: dict[str, str],
    values: dict[str, str],
    cut: int | None,
    seed: int,
    output: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Retarget a network: every line that has to change does, and all weights that still fit stay.

    With --classes, --names names the new classes; otherwise it names the model's own.
    """
    if classes is not None and kept:
        raise click.UsageError("Give --classes or --keep-classes, not both.")
    wanted = None if classes is None else wanted_classes(classes, names)
    edits = Edits(words(*kept), wanted, input_size, anchors, activation, values, seed)
    only_cut = edits == Edits([], anchors=[], seed=seed)
    if only_cut and not cut:
        raise click.UsageError("Give something to edit, such as --classes 3 --names my.names.")
    before = load_model(cfg, weights, names if classes is None else None, partial=True)
    if names:
        before = replace(before, files={"given names": names, **before.files})
    if only_cut:
        path = Path(f"{file_stem((output or cfg.stem).removesuffix(f'.conv.{cut}'))}.conv.{cut}")
        before.save_weights(path, layers=cut, force=force)
        if as_json:
            say_json(rewrite_json(before, before, None, {"prefix": path}))
        else:
            say_written({"prefix": path})
        return
    if cut:
        raise click.UsageError("--cut goes alone: edit first, then cut the result.")

    edited, prefix = edits.apply(before), output or f"{cfg.stem}-edited"
    after = edited.network
    after.targets(prefix, force=force)
    after.require_fitting_names()
    difference = _reviewed(before, after)
    drift = _checked(before, edited, edits)
    files = after.save(prefix, force=force)
    ready = after.arrays is not None and not edited.reasons
    verdict = "This edit needs no training: the model is as ready as it was."
    if not ready:
        why = "; ".join(edited.reasons) if after.arrays else "there are no weights"
        verdict = f"Needs training, since {why}: {training_command(after, files)}"
    changes = [change.message for change in difference.changes]
    if as_json:
        report = {"changes": changes, "ready": ready, "verdict": verdict}
        say_json(rewrite_json(before, after, drift, files) | report)
        return
    more = [f"and {len(changes) - _MAX_CHANGES} more"] * (len(changes) > _MAX_CHANGES)
    say("\n".join([*changes[:_MAX_CHANGES], *more] or ["No setting changed."]) + "\n")
    say_costs(cost_rows(before, after))
    if drift:
        say(drift_text(drift))
    say_written(files)
    say(verdict)


def _reviewed(before: Network, after: Network) -> Difference:
    """Refuses an edit that brings a new error or a misspelling, and warns of the rest."""
    difference = diff(*(Network(network.cfg) for network in (before, after)))
    for found in difference.diagnostics:
        if found.severity == "error" or found.code.startswith(_TYPOS):
            raise DcfgError(f"after this edit, {found.message}", found.help, before.cfg.path)
        if found.severity == "warning":
            note(f"warning: {found.message}; {found.help}")
    return difference


def _checked(before: Network, edited: Edited, edits: Edits) -> Drift | None:
    """Runs the result. Where nothing but classes or training keys changed, it must be exact."""
    from darknet_cfg.compress import drift

    after = edited.network
    if after.arrays is None or not (drift.can_run(after) and drift.can_run(before)):
        return None
    kept = before
    if edits.keep_classes:
        kept = keep_classes(before, edits.keep_classes)
        drift.require_same_classes(before, kept, class_numbers(before, edits.keep_classes))
    shapes = [[x.shape for x in (network.net, *network.outputs)] for network in (kept, after)]
    if shapes[0] != shapes[1] or edits.anchors or edits.classes is not None:
        drift.trial_run(after)
        return None
    moved = drift.compare(kept, after)
    if not edited.reasons:
        return moved.required_exact(before)
    return None if moved.exact else moved  # a head's keys move the boxes, but no raw output
