"""Training from end to end: stage, run Darknet, score each checkpoint, keep the best."""

from __future__ import annotations

import math
import shutil
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from darknet_cfg.compress.evaluation import evaluate
from darknet_cfg.data.dataset import Sample
from darknet_cfg.errors import DcfgError, counted
from darknet_cfg.formats.arrays import Array
from darknet_cfg.formats.files import StrPath, write_files
from darknet_cfg.formats.values import to_float
from darknet_cfg.formats.weights import Header
from darknet_cfg.graph.network import Network, load
from darknet_cfg.graph.storage import read_arrays
from darknet_cfg.progress import SILENT, Progress
from darknet_cfg.rewrite.editing import edited
from darknet_cfg.runtime.preprocessing import in_input
from darknet_cfg.training import curves, failures, staging
from darknet_cfg.training.job import Job, TrainOptions, planned
from darknet_cfg.training.log import OutOfMemory, Step
from darknet_cfg.training.loss import picture_loss
from darknet_cfg.training.process import BACKUP, Checkpoint, Process
from darknet_cfg.training.program import command_in
from darknet_cfg.training.record import BEST, LAST, PLOT, WORKING, Record, Replacing, Row, opened
from darknet_cfg.training.sparsity import Scales
from darknet_cfg.training.workarounds import patched

_CHECKPOINTS = 30  # in a run; but they are from 10 to 1,000 iterations apart
_PENALISED_SHARE = 0.7  # of a run; in the rest the network recovers, and its rate falls


class Trained(NamedTuple):
    #: The best checkpoint, which is also in the folder.
    network: Network
    folder: Path
    best: Row
    rows: Sequence[Row]
    validation_pictures: int


def train(
    network: Network,
    data: StrPath,
    output: StrPath,
    *,
    force: bool = False,
    progress: Progress = SILENT,
    **options: Any,
) -> Trained:
    """Train through Darknet in the folder `output`, or go on with the same job there.

    `options` are those of `TrainOptions`. `force` starts anew.
    """
    job = planned(network, data, TrainOptions(**options), progress)
    return run(job, Path(output), "any" if force else "none", progress)


def run(job: Job, folder: Path, replacing: Replacing, progress: Progress) -> Trained:
    with opened(folder, Record(job.digest, job.iterations), job.inputs, replacing) as record:
        _Run(job, folder, record, progress).finish()
    assert record.best
    best = load(folder / f"{BEST}.cfg")
    return Trained(best, folder, record.best, record.rows, len(job.validation.samples))


class _Run:
    def __init__(self, job: Job, folder: Path, record: Record, progress: Progress) -> None:
        self._job, self._folder, self._record, self._progress = job, folder, record, progress
        cpu, fork = not job.darknet.gpu, job.darknet.fork
        self._patched = patched(job.working, overwrites=cpu, accumulates=cpu and fork != "pjreddie")
        usual = max(10, round(job.iterations // _CHECKPOINTS, -1))
        self._interval = min(1000, usual, max(1, job.iterations // 5))
        self._last_pull = int(_PENALISED_SHARE * job.iterations) // self._interval * self._interval
        self._network, self._done, self._steps = job.model, 0, list[Step]()
        if (last := folder / f"{LAST}.weights").exists():
            header, arrays = read_arrays(last, job.model.layers, partial=False)
            self._network, self._done = replace(job.model, arrays=arrays), header.seen // job.batch
        record.rows = [row for row in record.rows if row.iteration <= self._done]

    def finish(self) -> None:
        job, say = self._job, self._progress.note
        if self._done >= job.iterations:
            say("This run is complete already.")
            return
        if not (self._folder / staging.LIST).exists():
            names, shape = job.model.class_names, job.working.net.shape
            staging.stage(job.training, names, shape, self._folder, self._progress)
        added = len(self._patched.network.layers) - len(job.model.layers)
        say(
            f"{f'Resuming at iteration {self._done:,} of' if self._done else 'Training for'}"
            f" {job.iterations:,} iterations of {job.batch} pictures, with {job.darknet}:"
            f" {len(job.training.samples):,} pictures, and {len(job.validation.samples):,} to"
            " validate on."
            + f" To mend its gradients, it runs {counted(added, 'more layer')}."
            * bool(added)
        )
        with closing(self._iterations()) as iterations:
            for _ in self._progress.track(iterations, job.iterations - self._done, "Training"):
                pass
        for name in (staging.PICTURES, BACKUP):
            shutil.rmtree(self._folder / name)
        for name in (staging.LIST, staging.DATA, f"{WORKING}.weights"):
            (self._folder / name).unlink()

    def _iterations(self) -> Generator[Step, None, None]:
        """With sparsity, Darknet stops at each checkpoint for as long as the penalty applies."""
        while self._done < self._job.iterations:
            until = (self._done // self._interval + 1) * self._interval
            if not self._job.options.sparsity or until > self._last_pull:
                until = self._job.iterations
            yield from self._darknet_until(until)

    def _darknet_until(self, until: int) -> Iterator[Step]:
        job, folder, reached = self._job, self._folder, 0
        with Process(self._command(until), folder, job.darknet.fork) as process:
            for event in process:
                if isinstance(event, OutOfMemory):
                    raise failures.out_of_memory(event.line, job.working, folder)
                if isinstance(event, Checkpoint):
                    if event == process.newest and reached:  # else scoring has fallen behind
                        self._take(event.path)
                    event.path.unlink()
                elif not math.isfinite(event.loss):
                    what = f"the loss became {event.loss} at iteration {event.iteration}"
                    raise failures.diverged(what, self._record, folder, job.darknet)
                else:
                    reached = event.iteration
                    self._steps.append(event)
                    yield event
            if self._done < until:
                status = process.exit_status()
                raise failures.stopped(status, reached, process.last_lines, job.working, folder)

    def _command(self, until: int) -> list[str]:
        """Writes the files that it names. Its paths are relative, so any folder will do."""
        job, folder = self._job, self._folder
        working = self._patched.dressed(self._network.require_weights())
        working = edited(working, {working.net: working.net.section.set("max_batches", until)})
        replace(working, header=Header(seen=self._done * job.batch)).save_weights(
            folder / f"{WORKING}.weights", force=True
        )
        (folder / f"{WORKING}.cfg").write_bytes(working.cfg.to_bytes())
        keys = {"classes": job.model.classes, "train": staging.LIST, "valid": staging.LIST}
        keys |= {"names": staging.NAMES, "backup": BACKUP}
        if job.darknet.fork == "alexeyab":
            keys |= {"savelast": self._interval, "saveweights": 10**9}
        (folder / staging.DATA).write_text("".join(f"{k}={v}\n" for k, v in keys.items()))
        shutil.rmtree(folder / BACKUP, ignore_errors=True)
        (folder / BACKUP).mkdir()
        words = ["detector", "train", staging.DATA, f"{WORKING}.cfg", f"{WORKING}.weights"]
        words += ["-dont_show"] * (job.darknet.fork != "pjreddie")
        words += ["-saveweights", str(self._interval)] * (job.darknet.fork == "hank-ai")
        words += ["-gpus", job.options.gpus] if job.options.gpus else []
        return [*command_in(job.darknet.words, folder), *words]

    def _take(self, path: Path) -> None:
        """Score a checkpoint, apply the penalty, and store all that resuming needs."""
        job, record = self._job, self._record
        try:
            header, arrays = read_arrays(path, self._patched.network.layers, partial=False)
        except DcfgError as error:
            if error.rule != "weights-values":
                return  # cut short, as when the disk is full; what Darknet says next tells why
            raise failures.diverged(error.cause, record, self._folder, job.darknet) from error
        if (iteration := header.seen // job.batch) <= self._done:
            return
        network = replace(job.model, arrays=self._patched.undressed(arrays), header=Header())
        scales = Scales.of(network, job.options.round_to)
        row = self._scored(scales, iteration)
        record.rows.append(row)
        # Until the penalty ends, a checkpoint is not as sparse as was asked for.
        settled = not job.options.sparsity or iteration > self._last_pull
        if settled and (record.best is None or row.map50 >= record.best.map50):
            network.save(self._folder / BEST, force=True)
            record.best = row
        if not settled:
            network = scales.shrunk(self._pull(scales, iteration))
        record.save(self._folder)
        stamped = replace(network, header=Header(seen=iteration * job.batch))
        stamped.save(self._folder / LAST, force=True)
        self._network, self._done = network, iteration
        self._steps = [step for step in self._steps if step.iteration > iteration]
        plot = curves.progress_plot(record, sparse=bool(job.options.sparsity))
        write_files({self._folder / PLOT: [plot]})
        self._progress.note(_described(row, row is record.best, bool(job.options.sparsity)))

    def _scored(self, scales: Scales, iteration: int) -> Row:
        network, losses = scales.network, []
        class_of = {name: number for number, name in enumerate(network.class_names)}

        def add_loss(sample: Sample, outputs: Sequence[Array]) -> None:
            truths = [truth for truth in sample.truths if not truth.crowd]
            xyxy = np.reshape([truth.xyxy for truth in truths], (-1, 4))
            shares = in_input(xyxy, sample.size, network.net.shape, network.net.letter_box)
            classes = np.array([class_of[truth.name] for truth in truths], int)
            losses.append(picture_loss(network, outputs, shares, classes))

        scores = evaluate(network, self._job.validation, watch=add_loss)
        steps = [step for step in self._steps if step.iteration <= iteration]
        return Row(
            iteration,
            fmean(step.loss for step in steps) if steps else None,
            fmean(losses),
            scores.map50,
            scores.map,
            steps[-1].rate if steps else None,
            scales.below(0).rate,
            curves.gamma_counts(scales),
        )

    def _pull(self, scales: Scales, iteration: int) -> float:
        options = self._job.options
        if options.sparsity == "auto":
            turns = 1 + (self._last_pull - iteration) // self._interval
            return scales.pull_for(options.rate, turns)
        # What a steady gradient of this size would have moved a scale by, through the momentum.
        momentum = min(0.999, to_float(self._job.working.net.section.get("momentum") or "0.9"))
        rates = sum(step.rate for step in self._steps)
        return scales.relative(options.sparsity * rates / (1 - momentum))


def _described(row: Row, best: bool, sparse: bool) -> str:
    loss = "unknown" if row.training_loss is None else f"{row.training_loss:.3f}"
    return (
        f"{row.iteration:>7,}: loss {loss}, validation loss {row.validation_loss:.3f},"
        f" mAP50 {100 * row.map50:.1f}"
        + f", {row.dead:.1%} dead, gammas |{curves.bars(row.gammas)}|" * sparse
        + " (best)" * best
    )
