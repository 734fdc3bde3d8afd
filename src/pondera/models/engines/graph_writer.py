"""Write an ONNX graph node by node. Large constants are streamed to a file."""

import hashlib
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import NodeProto, StringStringEntryProto, TensorProto, helper, numpy_helper, parser

from pondera.models.engines.graph_cache import WEIGHTS_FILE

ORT_DOMAIN = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""
# Smaller constants stay in the graph, where ONNX Runtime requires shape constants to be.
_MIN_EXTERNAL_BYTES = 16_384
# External constants are page-aligned, so that each is mapped and released separately.
_ALIGNMENT = 4_096


class GraphWriter:
    """Collects nodes. Without a `weights` file, all constants are embedded in the graph."""

    def __init__(self, weights: BinaryIO | None = None) -> None:
        self._weights = weights
        self._nodes: dict[Any, NodeProto] = {}
        self._constants: list[TensorProto] = []
        self._names: dict[Any, str] = {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node with one output, and return the output's name."""
        return self.add_node(kind, inputs, attributes)[0]

    def add_node(
        self, kind: str, inputs: Sequence[Any], attributes: dict[str, Any], output_count: int = 1
    ) -> list[str]:
        """Add a node unless an equal one exists. Inputs are tensor names or constants."""
        names = [item if isinstance(item, str) else self._add_constant(item) for item in inputs]
        if (key := (kind, *names, *attributes.items())) not in self._nodes:
            outputs = [f"value{len(self._nodes)}_{index}" for index in range(output_count)]
            self._nodes[key] = helper.make_node(kind, names, outputs, **attributes)
        return list(self._nodes[key].output)

    def finish(self, name: str, word_type: DTypeLike, outputs: Sequence[str]) -> bytes:
        """Serialize the model, omitting the nodes and constants that no output depends on."""
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes.values()):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        words = helper.np_dtype_to_tensor_dtype(np.dtype(word_type))
        inputs = [
            helper.make_tensor_value_info("words", words, [1, "length", "width"]),
            helper.make_tensor_value_info("segments", TensorProto.INT64, [1, "length"]),
            helper.make_tensor_value_info("positions", TensorProto.INT64, ["length"]),
        ]
        results = [
            helper.make_tensor_value_info(output, TensorProto.FLOAT, None) for output in outputs
        ]
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(ORT_DOMAIN, 1)]
        graph = helper.make_graph(nodes[::-1], name, inputs, results)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        model.graph.initializer.extend(
            tensor for tensor in self._constants if tensor.name in needed
        )
        self._constants.clear()
        return bytes(model.SerializeToString())

    def _add_constant(self, values: Any) -> str:
        array = np.asarray(values, order="C")
        key = (array.dtype, array.shape, hashlib.sha256(array.data).digest())
        if key not in self._names:
            self._names[key] = f"constant{len(self._constants)}"
            self._constants.append(self._create_tensor(array, self._names[key]))
        return self._names[key]

    def _create_tensor(self, array: NDArray[Any], name: str) -> TensorProto:
        if self._weights is None or array.nbytes < _MIN_EXTERNAL_BYTES:
            return numpy_helper.from_array(array, name)
        self._weights.write(bytes(-self._weights.tell() % _ALIGNMENT))
        location = {
            "location": WEIGHTS_FILE,
            "offset": self._weights.tell(),
            "length": array.nbytes,
        }
        self._weights.write(array.data)
        return TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
            external_data=[
                StringStringEntryProto(key=k, value=str(v)) for k, v in location.items()
            ],
        )


def build_product_graph(weights: NDArray[np.int8]) -> bytes:
    """Return a graph with one int8 matrix product, which tests a CPU for saturation."""
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>'
        "product (uint8[M, K] a) => (int32[M, N] c) { c = MatMulInteger(a, b) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(weights, "b"))
    return bytes(model.SerializeToString())
