"""Writing an ONNX graph as arithmetic on values, and opening it in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

from darknet_cfg.formats.arrays import Array
from darknet_cfg.runtime.threads import usable_cores

OPSET = 17
IR_VERSION = 8

_EXTERNAL_ABOVE = 1024  # values; larger constants reach a session without being serialised
_serial = count()


@dataclass(eq=False)
class Value:
    """The result of an ONNX operator, a constant, or an input of the graph."""

    op: str
    inputs: tuple[Value | None, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    results: int = 1
    serial: int = field(default_factory=_serial.__next__)  # an operand always has a lower one

    def __add__(self, other: Operand) -> Value:
        return op("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return op("Sub", self, other)

    def __mul__(self, other: Operand) -> Value:
        return op("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return op("Div", self, other)

    def reshape(self, *shape: int) -> Value:
        """Reshape each item of the batch."""
        return op("Reshape", self, [0, *shape])

    def second(self) -> Value:
        """The operator's second result, such as the indices of a MaxPool."""
        self.results = 2
        return Value("Second", (self,))

    def sliced(self, axis: int, part: slice) -> Value:
        return op("Slice", self, [part.start], [part.stop], [axis])


Operand = Value | float | list[int] | NDArray[Any]


def placeholder(name: str, shape: Sequence[int | str]) -> Value:
    return Value("Input", attributes={"name": name, "shape": tuple(shape)})


def op(kind: str, *operands: Operand | None, **attributes: Any) -> Value:
    """Apply an operator. A list becomes an int64 constant, a number a float32 one."""
    return Value(kind, tuple(None if x is None else _as_value(x) for x in operands), attributes)


def _as_value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    if not isinstance(operand, np.ndarray):
        operand = np.array(operand, np.int64 if isinstance(operand, list) else np.float32)
    return Value("Constant", attributes={"array": operand})


def in_order(outputs: Sequence[Value]) -> list[Value]:
    """Every value that `outputs` need, operands first."""
    found, pending = set(outputs), list(outputs)
    while pending:
        new = {x for x in pending.pop().inputs if x is not None} - found
        found |= new
        pending += new
    return sorted(found, key=lambda value: value.serial)


def to_model(outputs: Sequence[Value]) -> tuple[ModelProto, dict[str, NDArray[Any]]]:
    """The graph, and the large constants that it refers to as external data."""
    names: dict[Value | None, str] = {None: ""}
    nodes, inputs, constants, external = [], [], [], {}
    for number, value in enumerate(in_order(outputs)):
        name = names[value] = value.attributes["name"] if value.op == "Input" else f"v{number}"
        if value.op == "Input":
            shape = value.attributes["shape"]
            inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        elif value.op == "Second":
            names[value] = f"{names[value.inputs[0]]}_second"
        elif value.op != "Constant":
            operands, made = [names[x] for x in value.inputs], [name, f"{name}_second"]
            nodes.append(
                helper.make_node(value.op, operands, made[: value.results], **value.attributes)
            )
        elif (array := value.attributes["array"]).size > _EXTERNAL_ABOVE:
            external[name] = np.ascontiguousarray(array)
            constants.append(_external_tensor(name, array))
        else:
            constants.append(numpy_helper.from_array(array, name))
    results = []
    for number, value in enumerate(outputs):
        nodes.append(helper.make_node("Identity", [names[value]], [f"output{number}"]))
        results.append(helper.make_tensor_value_info(f"output{number}", TensorProto.FLOAT, None))
    graph = helper.make_graph(nodes, "darknet", inputs, results, constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), external


def _external_tensor(name: str, array: NDArray[Any]) -> TensorProto:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, dims=array.shape, data_type=kind)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=name)
    return tensor


class Session:
    """Computes `outputs` on the CPU. With one thread, several callers can share it at once."""

    def __init__(self, outputs: Sequence[Value], threads: int | None = None) -> None:
        model, external = to_model(outputs)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or usable_cores()
        options.log_severity_level = 3
        # Spinning workers would take the cores from the NumPy work between two runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in external.values()]
        if values:
            options.add_external_initializers(list(external), values)
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [value.name for value in self._session.get_inputs()]

    def __call__(self, feeds: Mapping[str, Array]) -> list[Array]:
        arrays = {name: np.ascontiguousarray(feeds[name], np.float32) for name in self._inputs}
        results: list[Array] = self._session.run(None, arrays)
        return results
