"""Choosing an engine by name, importing only the one that is chosen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.arrays import Array
from darknet_cfg.formats.detections import Detections
from darknet_cfg.graph.network import Network

#: From a batch of NCHW inputs to one array for each of `Network.outputs`; heads are left raw.
Engine = Callable[[Array], list[Array]]


class Hardware(NamedTuple):
    #: Of one pass; by default as many as there are cores.
    threads: int | None = None
    device: str = "cpu"


class Compiled(NamedTuple):
    """A model that can only be run, such as an exported or an emitted one."""

    #: For its input, its heads and its names; it has no weights.
    network: Network
    open: Callable[[Hardware], Engine]
    #: Where the outputs are not raw heads: from one picture's to its boxes above a threshold.
    decode: Callable[[Sequence[Array], float], Detections] | None = None


Model = Network | Compiled


def network_of(model: Model) -> Network:
    return model.network if isinstance(model, Compiled) else model


def open_engine(network: Model, name: str = "onnx", hardware: Hardware = Hardware()) -> Engine:
    if isinstance(network, Compiled):
        return network.open(hardware)
    if name == "onnx":
        from darknet_cfg.runtime.onnx_engine import OnnxEngine

        return OnnxEngine(network)
    if name == "numpy":
        from darknet_cfg.runtime.numpy_engine import NumpyEngine

        return NumpyEngine(network)
    raise DcfgError(f"there is no engine called {name!r}", "choose onnx or numpy")


def require_finite(network: Network, outputs: list[Array]) -> list[Array]:
    for layer, output in zip(network.outputs, outputs, strict=True):
        if not np.isfinite(output).all():
            raise layer.error(
                "its output overflows", "these weights are untrained, diverged or for another cfg"
            )
    return outputs
