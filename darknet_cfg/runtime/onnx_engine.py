"""The default engine: a network, run by ONNX Runtime."""

from __future__ import annotations

import numpy as np

from darknet_cfg.graph.network import Network
from darknet_cfg.runtime.engines import Hardware
from darknet_cfg.runtime.onnx_graph import placeholder, session_for
from darknet_cfg.runtime.onnx_padding import LEAST_BLOCK, padded_outputs
from darknet_cfg.runtime.onnx_session import OnnxEngine


def onnx_engine(network: Network, hardware: Hardware) -> OnnxEngine:
    image = placeholder("image", ("batch", *network.net.shape))
    return OnnxEngine(session_for(padded_outputs(network, image, _block()), hardware))


def _block() -> int:
    """With AVX-512, the kernels compute 16 channels at a time whatever the width."""
    found = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    return 16 if {"AVX512F", "X86_V4"} & set(found) else LEAST_BLOCK
