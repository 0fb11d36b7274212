"""What Unity's inference runtime can run, by its manual (Sentis 2.1, Inference Engine 2.2 to 2.4)."""

import onnx

OPSET = 15
_OLDEST_OPSET = 7

_SUPPORTED = """
Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Bernoulli Cast
CastLike Ceil Celu Clip Compress Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum
DepthToSpace Div Dropout Einsum Elu Equal Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gemm
GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual HardSigmoid HardSwish Hardmax Identity
InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul
Max MaxPool Mean Min Mod Mul Multinomial Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow RandomNormal
RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum
ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize
RoiAlign Round Scatter ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax
Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu
Unsqueeze Upsample Where Xor
"""
SUPPORTED = frozenset(_SUPPORTED.split())


def runtime_faults(model: onnx.ModelProto) -> list[str]:
    """Why Unity could not run this graph, whatever its inputs and outputs are."""
    faults = [
        f"it uses opset {used.version}, and Unity takes {_OLDEST_OPSET} to {OPSET}"
        for used in model.opset_import
        if used.domain in ("", "ai.onnx") and not _OLDEST_OPSET <= used.version <= OPSET
    ]
    places: dict[str, str] = {}
    for node in model.graph.node:
        if operator := _unsupported(node):
            places.setdefault(operator, f" (first at {node.name})" if node.name else "")
    return faults + [f"Unity's runtime has no operator {name}{place}" for name, place in places.items()]


def _unsupported(node: onnx.NodeProto) -> str | None:
    if node.domain not in ("", "ai.onnx"):
        return f"{node.domain}.{node.op_type}"
    if node.op_type not in SUPPORTED:
        return str(node.op_type)
    given = {attribute.name: attribute for attribute in node.attribute}
    # Unity does not implement these settings, so they matter wherever they change the result.
    if node.op_type in ("MaxPool", "AveragePool"):
        padded = "pads" in given and any(given["pads"].ints)
        for name, attribute in given.items():
            if (
                (name == "ceil_mode" and attribute.i)
                or (name == "count_include_pad" and attribute.i and padded)
                or (name == "dilations" and set(attribute.ints) != {1})
            ):
                return f"{node.op_type} with {name}"
    if node.op_type == "Resize" and "mode" in given and given["mode"].s == b"cubic":
        return "Resize with cubic_coeff_a"
    return None
