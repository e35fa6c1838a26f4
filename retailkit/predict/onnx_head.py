"""Puts a discriminant at the end of an ONNX graph, and takes it out again. This needs the `onnx` package."""

from dataclasses import fields

import numpy as np
import onnx
from onnx import numpy_helper

from retailkit.predict.discriminant import NEVER, SCALE, Discriminant

LOGITS, EMBEDDINGS = "logits", "embeddings"
_PREFIX = "discriminant/"

# `Discriminant.probabilities`, in ONNX's text syntax.
_GRAPH = """
head () => () {
    centred = Sub(embeddings, centre)
    whitened = MatMul(centred, whitening)
    unit = LpNormalization<axis=1>(whitened)
    centred_means = Sub(means, centre)
    whitened_means = MatMul(centred_means, whitening)
    prototypes = LpNormalization<axis=1>(whitened_means)
    scores = Gemm<transB=1, alpha=%f>(unit, prototypes, absent_logits)
    with_unknown = Pad(scores, one_more, unknown_logit)
    all_parts = Softmax<axis=1>(with_unknown)
    parts, unknown = Split<axis=1>(all_parts, classes_and_one)

    padded_logits = Pad(logits, added_classes)
    head_term = Mul(padded_logits, head_weight)
    own_term = Mul(scores, weight)
    blended = Sum(head_term, own_term, enrolled_logits)
    trained = Softmax<axis=1>(blended)
    trained_part = MatMul(parts, is_trained)
    of_trained = Mul(trained, trained_part)
    of_enrolled = Where(enrolled, parts, zero)
    of_unknown = Div(unknown, class_count)
    mixed = Sum(of_trained, of_enrolled, of_unknown)
    logs = Log(mixed)
    tempered = Div(logs, temperature)
    probabilities = Softmax<axis=1>(tempered)
}
"""


def attach(model: onnx.ModelProto, discriminant: Discriminant, temperature: float) -> None:
    """Make the `probabilities` from the graph's `logits` and `embeddings`, in place of any earlier discriminant."""
    graph, classes = model.graph, len(discriminant.means)
    [logits] = (output for output in graph.output if output.name == LOGITS)
    floats = {
        "centre": discriminant.centre,
        "absent_logits": NEVER * ~discriminant.present,
        "enrolled_logits": NEVER * discriminant.enrolled,
        "is_trained": ~discriminant.enrolled[:, None],
        "unknown_logit": discriminant.unknown_logit,
        "head_weight": 1 - discriminant.weight,
        "class_count": classes,
        "temperature": temperature,
        "zero": 0,
    }
    added = classes - logits.type.tensor_type.shape.dim[1].dim_value
    shapes = {"one_more": [0, 0, 0, 1], "added_classes": [0, 0, 0, added], "classes_and_one": [classes, 1]}
    constants = discriminant.arrays() | {name: np.array(value, np.float32) for name, value in floats.items()}
    constants |= {name: np.array(value, np.int64) for name, value in shapes.items()}

    for parts in graph.node, graph.initializer, graph.output:
        for index in reversed(range(len(parts))):
            if parts[index].name.startswith(_PREFIX) or parts[index].name == "probabilities":
                del parts[index]
    graph.initializer.extend(numpy_helper.from_array(value, _PREFIX + name) for name, value in constants.items())
    for node in onnx.parser.parse_graph(_GRAPH % SCALE).node:
        node.name = _PREFIX + node.output[0]
        for names in node.input, node.output:
            names[:] = [name if name in (LOGITS, EMBEDDINGS, "probabilities") else _PREFIX + name for name in names]
        graph.node.append(node)
    graph.output.insert(
        0, onnx.helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", classes])
    )


def attached(model: onnx.ModelProto) -> Discriminant | None:
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    if f"{_PREFIX}means" not in stored:
        return None
    return Discriminant(*(numpy_helper.to_array(stored[_PREFIX + field.name]) for field in fields(Discriminant)))
