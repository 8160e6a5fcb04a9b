"""The cases in ONNX Runtime, with all its graph optimisations."""

import math

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from benchmarks.cases import Case, Floats
from benchmarks.stopwatch import Job
from benchmarks.workers import ALL_CORES

OPERATORS = {
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "relu": "Relu",
    "leaky_relu": "LeakyRelu",
    "selu": "Selu",
    "softplus": "Softplus",
}
GELU_CONSTANTS = {"root_two": math.sqrt(2), "one": 1.0, "half": 0.5}


def _activation(name: str, source: str, result: str) -> list[NodeProto]:
    if name != "gelu":
        return [helper.make_node(OPERATORS[name], [source], [result])]
    # Opset 17 has no Gelu. ONNX Runtime recognises this pattern and fuses it.
    return [
        helper.make_node("Div", [source, "root_two"], [f"{source}_scaled"]),
        helper.make_node("Erf", [f"{source}_scaled"], [f"{source}_erf"]),
        helper.make_node("Add", [f"{source}_erf", "one"], [f"{source}_gate"]),
        helper.make_node("Mul", [source, f"{source}_gate"], [f"{source}_twice"]),
        helper.make_node("Mul", [f"{source}_twice", "half"], [result]),
    ]


def _model(case: Case) -> ModelProto:
    nodes = []
    constants: dict[str, Floats] = {}
    for layer, (weight, bias) in enumerate(case.parameters()):
        if layer:
            nodes += _activation(case.activation, f"z{layer - 1}", f"x{layer}")
        constants |= {f"w{layer}": weight, f"b{layer}": bias}
        nodes.append(
            helper.make_node("Gemm", [f"x{layer}", f"w{layer}", f"b{layer}"], [f"z{layer}"])
        )
    if any(node.op_type == "Erf" for node in nodes):
        constants |= {name: np.array(value, np.float32) for name, value in GELU_CONSTANTS.items()}
    graph = helper.make_graph(
        nodes,
        case.shape,
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["n", case.widths[0]])],
        [helper.make_tensor_value_info(f"z{layer}", TensorProto.FLOAT, ["n", case.widths[-1]])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def inference(case: Case, rows: int) -> Job:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = ALL_CORES
    session = onnxruntime.InferenceSession(
        _model(case).SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    outputs = [session.get_outputs()[0].name]
    inputs = {"x0": case.features(rows)}

    def predict(repeats: int) -> None:
        for _ in range(repeats):
            session.run(outputs, inputs)

    return predict
