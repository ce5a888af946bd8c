"""Training the last layers of a pruned network to give the original's outputs.

The refit matches each conv by itself and cannot see through activations; this can. The steps are
preconditioned by the covariances that are already known (K-FAC), so a few hundred views do.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from itertools import accumulate

import numpy as np

from darknet_cfg.compress.objective import Objective
from darknet_cfg.compress.taps import Taps, logit_taps, loss_seeds, passes_at_once
from darknet_cfg.compress.views import Views
from darknet_cfg.compress.windows import (
    Whitening,
    as_arrays,
    as_matrix,
    damped_inverse,
    moments,
    sample_cells,
    windows_at,
)
from darknet_cfg.formats.arrays import Array
from darknet_cfg.graph.layer import Layer
from darknet_cfg.graph.network import Network
from darknet_cfg.graph.weighted import Conv
from darknet_cfg.progress import Progress
from darknet_cfg.runtime.onnx_engine import Lowering
from darknet_cfg.runtime.onnx_gradients import gradients, transposed_weights
from darknet_cfg.runtime.onnx_graph import placeholder
from darknet_cfg.runtime.threads import in_parallel

BATCH = 8
TRAINED_SHARE = 0.45  # of the FLOPs, counted from the end; earlier layers gain little from it

_RATE, _MOMENTUM, _DAMPING = 0.004, 0.8, 0.5
_CELLS = 128
_FIRST_VIEW = 100_000  # past those that the refit saw
_TRIAL_VIEWS = 24


def late_layers(network: Network) -> list[Layer]:
    spent = accumulate(layer.flops for layer in network.layers)
    start = (1 - TRAINED_SHARE) * 1e9 * network.bflops
    return [layer for layer, total in zip(network.layers, spent, strict=True) if total > start]


def distil(
    original: Network,
    pruned: Network,
    covariances: Mapping[Conv, tuple[Array, Array]],
    objective: Objective,
    views: Views,
    steps: int,
    progress: Progress,
) -> Network:
    """Train the convs in `covariances`, which holds those of their windows and of their slopes.

    The result is kept only if it does better on views that the training did not use.
    """
    convs, teacher = sorted(covariances, key=lambda conv: -conv.stored_values), logit_taps(original)
    learners = dict(
        zip(convs, in_parallel(lambda x: _Learner(x, pruned, *covariances[x]), convs), strict=True)
    )
    feeds = {name: x for learner in learners.values() for name, x in learner.feeds.items()}
    taps = _slope_taps(pruned, learners)

    def sample(number: int) -> dict[Conv, tuple[Array, Array]]:
        rng, image = np.random.default_rng([views.seed, number, 2]), views[number]
        losses = [objective.imitation(output, logits) for output, logits in teacher(image).items()]
        values, found = taps(image, losses, feeds), {}
        for conv in convs:
            slope = values[conv, "slope"].reshape(conv.filters, -1)
            cells, counts = sample_cells(np.sqrt(np.einsum("fc,fc->c", slope, slope)), _CELLS, rng)
            windows = windows_at(conv, values[conv, "input"], cells, counts / BATCH)
            found[conv] = slope[:, cells].reshape(conv.groups, -1, len(cells)), windows
        return found

    # Every layer corrects the same error, so their steps add up.
    rate, usual = _RATE * min(1, (8 / len(convs)) ** 0.5), 0.0
    for step in progress.track(range(steps), steps, "Distilling"):
        first = _FIRST_VIEW + step * BATCH
        batch = list(in_parallel(sample, range(first, first + BATCH), passes_at_once(pruned)))
        size = sum(in_parallel(partial(_Learner.aim, batch=batch), list(learners.values())))
        if not np.isfinite(size):
            return pruned
        usual = 0.9 * usual + 0.1 * min(size, 4 * usual) if usual else size
        clip = min(1, (2 * usual / (size + 1e-30)) ** 0.5)  # one odd view must not undo the rest
        stride = rate * min(1, (step + 1) / 5, 1.3 * (1 - step / steps))
        move = partial(_Learner.move, clip=clip, stride=stride)
        for moved in in_parallel(move, list(learners.values())):
            feeds.update(moved)

    trained = pruned.with_arrays({conv: as_arrays(conv, x.matrix) for conv, x in learners.items()})
    candidates = [logit_taps(network) for network in (pruned, trained)]

    def trial(number: int) -> list[float]:
        image = views[_FIRST_VIEW - 1 - number]
        logits = teacher(image)
        return [objective.distance(logits, run(image).values()) for run in candidates]

    before, after = np.sum(list(in_parallel(trial, range(_TRIAL_VIEWS))), axis=0)
    return trained if after < before else pruned


class _Learner:
    """One conv's weights, and its natural-gradient steps."""

    def __init__(self, conv: Conv, network: Network, inputs: Array, outputs: Array) -> None:
        self.conv, self.matrix = conv, as_matrix(conv, network.arrays_of(conv))
        self._whitening = Whitening.of(inputs, _DAMPING, _DAMPING)
        self._precision = damped_inverse(outputs.copy(), _DAMPING, _DAMPING)
        self._direction, self._velocity = np.zeros((2, *self.matrix.shape), np.float32)

    @property
    def feeds(self) -> dict[str, Array]:
        arrays = as_arrays(self.conv, self.matrix)
        backwards = np.ascontiguousarray(transposed_weights(self.conv, arrays["weights"]))
        named = {**arrays, "transposed": backwards}
        return {f"{name}{self.conv.index}": array for name, array in named.items()}

    def aim(self, batch: list[dict[Conv, tuple[Array, Array]]]) -> float:
        """Find the direction for this batch. Gives its squared length, as the loss measures it."""
        gradient = moments(*zip(*(samples[self.conv] for samples in batch), strict=True))
        self._direction = self._precision @ self._whitening.solve(gradient)
        return float(np.vdot(self._direction, gradient))

    def move(self, clip: float, stride: float) -> dict[str, Array]:
        self._velocity *= _MOMENTUM
        self._velocity += np.float32((1 - _MOMENTUM) * clip) * self._direction
        self.matrix -= np.float32(stride) * self._velocity
        return self.feeds


def _slope_taps(network: Network, learners: Mapping[Conv, _Learner]) -> Taps[tuple[Conv, str]]:
    fed = {
        conv: [placeholder(name, array.shape) for name, array in learner.feeds.items()]
        for conv, learner in learners.items()
    }
    lowering = Lowering(
        network, {conv: (weights, bias) for conv, (bias, weights, _) in fed.items()}
    )
    slopes = gradients(lowering, loss_seeds(lowering), {conv: x[2] for conv, x in fed.items()})
    return Taps(
        {(conv, "input"): lowering.outputs[conv.source] for conv in fed}
        | {(conv, "slope"): slopes[conv] for conv in fed}
    )
