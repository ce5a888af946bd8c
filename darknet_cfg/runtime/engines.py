"""Choosing an engine by name, importing only the one that is chosen."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from darknet_cfg.errors import DcfgError
from darknet_cfg.formats.arrays import Array
from darknet_cfg.graph.network import Network

#: From a batch of NCHW inputs to one array for each of `Network.outputs`; heads are left raw.
Engine = Callable[[Array], list[Array]]


def open_engine(network: Network, name: str = "onnx") -> Engine:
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
