"""Matrix products, activations, losses, convolutions, pooling, batch normalisation and resizing."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import FLOATS, Array, array, extremes, f32, i32, i64, supported
from recorder import EXACT, Cases, close

ONES = [1, 1, 1, 1]


def _small(c: Cases, shape: Sequence[int], dtype: tf.DType = tf.float32) -> Array:
    """Whole numbers, whose sums of products are exact in any order, and which compress well."""
    low = 0 if dtype.is_unsigned else -2
    values = c.rng.integers(low, 3, size=shape)
    return array(values + 1j * c.rng.integers(low, 3, size=shape) if dtype.is_complex else values, dtype)


def _matmuls(c: Cases) -> None:
    for dtype in supported("MatMul"):
        c.op("MatMul", _small(c, [2, 3], dtype), _small(c, [3, 4], dtype))
        c.op("MatMul", _small(c, [3, 2], dtype), _small(c, [4, 3], dtype), transpose_a=True, transpose_b=True)
        c.op("BatchMatMulV2", _small(c, [2, 3, 2], dtype), _small(c, [4, 3], dtype), adj_x=True, adj_y=True)
    sizes = [(1, 1, 1), (10, 23, 10), (7, 9, 37), (33, 18, 17), (66, 65, 67), (0, 3, 2), (3, 0, 2), (2, 3, 0)]
    for (m, k, n), ta, tb in itertools.product(sizes, [False, True], [False, True]):
        a, b = _small(c, [k, m] if ta else [m, k]), _small(c, [n, k] if tb else [k, n])
        c.op("MatMul", a, b, transpose_a=ta, transpose_b=tb)
    c.op("MatMul", c.random([5, 11], low=-1, high=1), c.random([11, 19], low=-1, high=1))
    c.op("MatMul", f32([[np.inf, 1], [0, np.nan], [0, 1]]), f32([[0, 1, np.inf], [1, 1, 1]]))
    c.op("MatMul", i32([[2**31 - 1, 2**30]]), i32([[3], [-7]]))
    c.op_fails("MatMul", _small(c, [2, 3]), _small(c, [2, 3]))
    c.op_fails("MatMul", _small(c, [3]), _small(c, [3, 3]))

    batches = [([2, 3], [2, 3]), ([2, 1], [3]), ([], [2]), ([2, 2], []), ([2], [1, 1]), ([0], [1]), ([], [])]
    for (x, y), adj_y in itertools.product(batches, [False, True]):
        c.op("BatchMatMulV2", _small(c, [*x, 2, 3]), _small(c, [*y, 4, 3] if adj_y else [*y, 3, 4]), adj_y=adj_y)
    c.op("BatchMatMulV2", _small(c, [2, 3, 0]), _small(c, [2, 0, 2]))
    c.op_fails("BatchMatMulV2", _small(c, [2, 2, 3]), _small(c, [3, 3, 2]))
    c.op_fails("BatchMatMulV2", _small(c, [3]), _small(c, [3, 3, 2]))
    c.op("BatchMatMul", _small(c, [2, 3, 2]), _small(c, [2, 3, 4]), adj_x=True)
    c.op_fails("BatchMatMul", _small(c, [1, 2, 3]), _small(c, [2, 3, 4]))
    c.op("BatchMatMulV3", _small(c, [2, 2, 3]), _small(c, [3, 2]), Tout=tf.float32)
    c.op("BatchMatMulV3", c.random([2, 2, 3], tf.int8, -99, 99), c.random([3, 2], tf.uint8, 0, 255), Tout=tf.int32)
    c.op("BatchMatMulV3", _small(c, [2, 3], tf.bfloat16), _small(c, [3, 2], tf.int8), Tout=tf.bfloat16)


def _fused(c: Cases, op: str, inputs: Sequence[Array], steps: Sequence[str], **attrs: Any) -> None:
    """Only Grappler makes these ops, so Python has no wrappers for them."""

    def build(*tensors: tf.Tensor) -> tf.Tensor:
        values = {"T": {"type": 1}, "num_args": {"i": len(tensors) - 2}, "epsilon": {"f": 0.01}} | attrs
        values["fused_ops"] = {"list": {"s": [step.encode() for step in steps]}}
        protos = {name: tf.compat.v1.AttrValue(**value) for name, value in values.items()}
        graph = tf.compat.v1.get_default_graph()
        return graph.create_op(op, list(tensors), [tf.float32], name="fused", attrs=protos).outputs[0]

    c.graph(f"{op} {steps}", build, *inputs)


def _fused_ops(c: Cases) -> None:
    window = {"strides": {"list": {"i": ONES}}, "padding": {"s": b"SAME"}, "num_host_args": {"i": 0}}
    for tail in [[], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"]]:
        _fused(c, "_FusedMatMul", [_small(c, [3, 5]), _small(c, [5, 9]), c.random([9])], ["BiasAdd", *tail])
        for first, count in [("BiasAdd", 1), ("FusedBatchNorm", 4)]:
            arguments = [c.random([3], low=0.5, high=2) for _ in range(count)]
            inputs = [_small(c, [1, 3, 3, 2]), _small(c, [2, 2, 2, 3]), *arguments]
            _fused(c, "_FusedConv2D", inputs, [first, *tail], TArgs={"list": {"type": [1] * count}}, **window)


def _biases(c: Cases) -> None:
    for dtype in supported("BiasAdd"):
        c.op("BiasAdd", c.random([2, 3], dtype), c.random([3], dtype))
        c.op("BiasAddGrad", _small(c, [4, 3], dtype))
    shapes = [[2, 19], [2, 3, 11], [2, 3, 2, 5], [1, 2, 1, 2, 3], [0, 3], [2, 0], [2, 3, 0]]
    for shape, layout in itertools.product(shapes, ["NHWC", "NCHW"]):
        c.op("BiasAdd", c.random(shape), c.random([shape[1 if layout == "NCHW" else -1]]), data_format=layout)
        c.op("BiasAddGrad", _small(c, shape), data_format=layout)
    c.op_fails("BiasAdd", c.random([3]), c.random([3]))
    c.op_fails("BiasAdd", c.random([2, 3]), c.random([2]))
    c.op_fails("BiasAdd", c.random([2, 3]), c.random([1, 3]))
    c.op_fails("BiasAddGrad", c.random([3]))


def _activations(c: Cases) -> None:
    edges = f32([0, 6, -1e-6, 1e-6, 20, -20, 100, -100, np.inf, -np.inf, np.nan])
    for op in ["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "Sigmoid"]:
        for dtype in supported(op):
            c.op(op, c.random([2, 9], dtype))
        c.op(op, edges)
        c.op(op, c.random([0, 2]))
        if op == "Sigmoid":
            continue
        for dtype in supported(f"{op}Grad"):
            c.op(f"{op}Grad", c.random([2, 9], dtype, -2, 2), c.random([2, 9], dtype), check=close(2))
        c.op(f"{op}Grad", c.random(edges.shape), edges)
        c.op(f"{op}Grad", f32([np.inf, np.nan, np.inf]), f32([-1, -1, 1]))
        c.op_fails(f"{op}Grad", c.random([2]), c.random([3]))
    for dtype in [tf.int64, tf.uint64, tf.int8]:
        c.op("Relu6", extremes(dtype))
    c.op("LeakyRelu", c.random([9]), alpha=1.5)
    c.op("LeakyReluGrad", c.random([9]), c.random([9]), alpha=-0.5)


def _losses(c: Cases) -> None:
    awkward = f32([[1e4, 0, -1e4], [-np.inf, 1, 2], [np.inf, 1, 2], [1, np.nan, 2], [-np.inf] * 3])
    for op in ["Softmax", "LogSoftmax"]:
        for dtype in FLOATS:
            c.op(op, c.random([3, 4], dtype, -2, 2), check=close(2))
        for logits in [c.random([5]), c.random([2, 2, 21]), c.random([0, 3]), c.random([3, 0]), awkward]:
            c.op(op, logits)
        c.op_fails(op, f32(1))
    dense, sparse = "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"
    for dtype in FLOATS:
        c.op(dense, c.random([3, 4], dtype, -2, 2), c.random([3, 4], dtype, 0, 1), check=close(2))
        c.op(sparse, c.random([3, 4], dtype, -2, 2), i32([3, 0, 1]), check=close(2))
        c.op("L2Loss", c.random([3, 4], dtype), check=close(2))
    for logits, labels in [([3, 19], [3, 19]), ([1, 4], [3, 4]), ([3, 4], [4]), ([3, 4], [3, 1]), ([0, 4], [0, 4])]:
        c.op(dense, c.random(logits), c.random(labels, low=0, high=1))
    c.op(dense, awkward, c.random([5, 3], low=0, high=1))
    c.op_fails(dense, c.random([2, 3]), c.random([2, 4]))
    c.op_fails(dense, c.random([1, 2, 3]), c.random([1, 2, 3]))
    c.op(sparse, awkward, i64([2, 0, 1, 2, 0]))
    c.op(sparse, c.random([4, 19]), i64([18, 0, 7, 8]))
    c.op(sparse, c.random([0, 3]), i64([]))
    for shape, wrong in [([2, 3], [0, 3]), ([2, 3], [-1, 0]), ([2, 3], [0]), ([2, 3], [[0, 1]]), ([1, 0], [0])]:
        c.op_fails(sparse, c.random(shape), i64(wrong))
    for value in [1e-4, 3e-4, 1e-3, 300]:  # The square is lost, rounded or infinite.
        c.op("L2Loss", array([value] * 100, tf.float16), check=EXACT)
    for shape in [[], [0], [2500]]:
        c.op("L2Loss", _small(c, shape))


def _convolution(c: Cases, op: str, image: list[int], taps: list[int], dtype: tf.DType, **attrs: Any) -> None:
    """The op and both of its gradients."""
    x, weights = _small(c, image, dtype), _small(c, taps, dtype)
    attrs = {"strides": ONES, "padding": "SAME"} | attrs
    c.op(op, x, weights, **attrs)
    gradient = _small(c, getattr(tf.raw_ops, op)(input=x, filter=weights, **attrs).shape, dtype)
    if "dilations" in attrs or taps[2] != image[3]:
        return  # TensorFlow has no such gradients on a CPU.
    c.op(f"{op}BackpropInput", i32(image), weights, gradient, **attrs)
    if dtype != tf.int32 and (x.size > 0 or op == "Conv2D"):  # Of no images, TensorFlow leaves a depthwise one unset.
        c.op(f"{op}BackpropFilter", x, i32(taps), gradient, **attrs)


def _convolutions(c: Cases) -> None:
    explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 3, 0, 1, 2, 0, 0]}
    paddings: list[dict[str, Any]] = [{"padding": "SAME"}, {"padding": "VALID"}, explicit]
    for op in ["Conv2D", "DepthwiseConv2dNative"]:
        for dtype in supported(op):
            _convolution(c, op, [1, 3, 4, 2], [2, 2, 2, 2], dtype)
        for padding, stride in itertools.product(paddings, [1, 2, 3]):
            _convolution(c, op, [2, 7, 6, 3], [3, 2, 3, 2], tf.float32, strides=[1, stride, stride, 1], **padding)
        _convolution(c, op, [1, 4, 4, 11], [3, 3, 11, 1], tf.float32)
        _convolution(c, op, [1, 2, 2, 1], [5, 5, 1, 3], tf.float32)
        _convolution(c, op, [0, 3, 3, 2], [2, 2, 2, 2], tf.float32)
        x, weights = _small(c, [1, 3, 3, 2]), _small(c, [2, 2, 2, 1])
        for strides in [[1, 1, 1], [2, 1, 1, 1], [1, 0, 0, 1]]:
            c.op_fails(op, x, weights, strides=strides, padding="SAME")
        c.op_fails(op, x, _small(c, [2, 2, 3, 1]), strides=ONES, padding="SAME")
        c.op_fails(op, x, _small(c, [5, 5, 2, 1]), strides=ONES, padding="VALID")
        c.op_fails(op, x[0], weights, strides=ONES, padding="SAME")
        c.op_fails(op, x, weights[0], strides=ONES, padding="SAME")
        c.op_fails(op, x, weights, strides=ONES, padding="EXPLICIT", explicit_paddings=[0, 0, -1, 0, 0, 0, 0, 0])
        wrong = _small(c, [1, 2, 3, 4])
        c.op_fails(f"{op}BackpropInput", i32(x.shape), weights, wrong, strides=ONES, padding="SAME")
        c.op_fails(f"{op}BackpropFilter", x, i32(weights.shape), wrong, strides=ONES, padding="SAME")
    for stride, density in [(1, 0.2), (2, 0.2), (1, 0.0)]:
        x, weights = _small(c, [2, 5, 6, 12]), _small(c, [2, 3, 12, 5])
        shape = [2, -(-5 // stride), -(-6 // stride), 5]
        sparse = _small(c, shape) * f32(c.rng.uniform(size=shape) < density)
        if density == 0:
            x[1, 2, 2, 3] = weights[1, 1, 3, 2] = np.inf
        window: dict[str, Any] = {"strides": [1, stride, stride, 1], "padding": "SAME"}
        c.op("Conv2DBackpropInput", i32(x.shape), weights, sparse, **window)
        c.op("Conv2DBackpropFilter", x, i32(weights.shape), sparse, **window)
    _convolution(c, "Conv2D", [2, 6, 6, 9], [3, 3, 9, 35], tf.float32)
    _convolution(c, "Conv2D", [2, 5, 5, 4], [1, 1, 4, 17], tf.float32, strides=[1, 2, 2, 1])
    _convolution(c, "Conv2D", [1, 6, 7, 2], [3, 3, 2, 2], tf.float32, strides=[1, 1, 3, 1])
    _convolution(c, "Conv2D", [2, 4, 4, 6], [3, 3, 2, 9], tf.float32)
    for padding in paddings:
        _convolution(c, "Conv2D", [1, 8, 9, 2], [3, 2, 2, 3], tf.float32, dilations=[1, 2, 3, 1], **padding)
    weights, gradient = _small(c, [2, 2, 2, 1]), _small(c, [1, 3, 3, 1])
    c.op("Conv2DBackpropInput", i32([3, 3]), weights, gradient, strides=ONES, padding="SAME")
    c.op("Conv2D", _small(c, [1, 3, 3, 2]), _small(c, [2, 2, 2, 0]), strides=ONES, padding="SAME")


def _pool(c: Cases, kind: str, x: Array, **attrs: Any) -> None:
    """A pooling and its gradient."""
    c.op(kind, x, **attrs)
    y = getattr(tf.raw_ops, kind)(**{"input" if kind == "MaxPool" else "value": tf.constant(x)}, **attrs).numpy()
    gradient = c.random(y.shape, tf.as_dtype(x.dtype), 1, 3)
    c.op(f"{kind}Grad", *([x, y] if kind == "MaxPool" else [i32(x.shape)]), gradient, **attrs)


def _pooling(c: Cases) -> None:
    two: dict[str, Any] = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    for kind in ["MaxPool", "AvgPool"]:
        for dtype in supported(kind):
            _pool(c, kind, _small(c, [1, 4, 4, 2], dtype), **two)
        windows = [([2, 2], [2, 2]), ([3, 3], [2, 2]), ([3, 2], [1, 1]), ([1, 2], [3, 3])]
        for (size, stride), padding, depth in itertools.product(windows, ["SAME", "VALID"], [2, 13]):
            x = _small(c, [2 if depth == 2 else 1, 5, 4, depth])
            _pool(c, kind, x, ksize=[1, *size, 1], strides=[1, *stride, 1], padding=padding)
        _pool(c, kind, _small(c, [0, 4, 4, 2]), **two)
        c.op_fails(kind, _small(c, [4, 4, 2]), **two)
        for wrong in [{"ksize": [2, 1, 1, 1]}, {"ksize": [1, 0, 1, 1]}, {"ksize": [1, 9, 9, 1]}, {"ksize": [1, 1]}]:
            c.op_fails(kind, _small(c, [2, 4, 4, 2]), **(two | wrong))
    x = f32(c.rng.choice([np.nan, -np.inf, np.inf, 1, 2], size=[1, 4, 4, 21], p=[0.3, 0.3, 0.1, 0.2, 0.1]))
    _pool(c, "MaxPool", x, **two)
    x = _small(c, [1, 4, 4, 6])
    c.op("MaxPool", x, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID")
    c.op_fails("MaxPool", x, ksize=[1, 1, 1, 4], strides=[1, 1, 1, 4], padding="VALID")
    _pool(c, "MaxPool", x, **(two | {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 1, 1, 0, 0]}))
    y, window = _small(c, [1, 2, 2, 6]), i32([1, 2, 2, 1])
    c.op("MaxPoolV2", x, window, window, padding="SAME")
    c.op("MaxPoolGradV2", x, y, y, window, window, padding="SAME")
    c.op_fails("MaxPoolV2", x, i32([1, 2, 2]), window, padding="SAME")
    c.op_fails("MaxPoolGrad", x, y, x, **two)
    c.op_fails("MaxPoolGrad", x, x, y, **two)
    c.op_fails("AvgPoolGrad", i32([1, 4, 4]), y, **two)


def _padding_products(c: Cases) -> None:
    """For these dtypes TensorFlow multiplies the padding, with oneDNN or without."""
    for dtype, stride in itertools.product([tf.float16, tf.float64], [1, 2]):
        window: dict[str, Any] = {"strides": [1, stride, stride, 1], "padding": "SAME"}
        x, weights = c.random([2, 3, 5, 2], dtype, 1, 2), _small(c, [3, 3, 2, 2], dtype)
        weights[0, 1, 1, 0], weights[2, 2, 0, 1] = np.inf, np.nan
        for op, depth in [("Conv2D", 2), ("DepthwiseConv2dNative", 4)]:
            gradient = _small(c, [2, -(-3 // stride), -(-5 // stride), depth], dtype)
            c.op(op, np.round(x), weights, **window)
            c.op(f"{op}BackpropInput", i32(x.shape), weights, gradient, **window)
            gradient[1, 0, 1, 1] = np.inf
            c.op(f"{op}BackpropFilter", np.round(x), i32(weights.shape), gradient, **window)


def _with_channels_first(c: Cases, op: str, roles: str, inputs: dict[str, Array], **attrs: Any) -> None:
    """Only oneDNN's kernels take this layout. `roles` has `i` for images, `s` for sizes, and `-` for a filter."""
    rank = max(x.ndim for x in inputs.values())
    first, last = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]

    def moved(role: str, x: Any, order: list[int]) -> Any:
        return tf.transpose(x, order) if role == "i" else tf.gather(x, order) if role == "s" else x

    def build(*xs: tf.Tensor) -> tf.Tensor:
        lists = {k: np.reshape(v, [rank, -1])[first].ravel().tolist() for k, v in attrs.items() if k != "padding"}
        layout = "NCHW" if rank == 4 else "NCDHW"
        return getattr(tf.raw_ops, op)(**dict(zip(inputs, xs, strict=True)), **(attrs | lists), data_format=layout)

    def model(*xs: tf.Tensor) -> tf.Tensor:
        given = {name: moved(role, x, last) for name, role, x in zip(inputs, roles, xs, strict=True)}
        return moved("-" if "Filter" in op else "i", getattr(tf.raw_ops, op)(**given, **attrs), first)

    values = [np.asarray(moved(role, x, first)) for role, x in zip(roles, inputs.values(), strict=True)]
    c.graph_like(f"{op} with channels first", build, model, *values)


def _channels_first(c: Cases) -> None:
    images, volumes = _small(c, [2, 5, 4, 3]), _small(c, [1, 3, 5, 4, 3])
    explicit = {"strides": [1, 2, 2, 1], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 0, 0, 1, 0, 0]}
    convolutions: list[tuple[str, str, Array, dict[str, Any]]] = [
        ("Conv2D", "", images, {"strides": [1, 2, 1, 1], "padding": "SAME"}),
        ("Conv2D", "", images, explicit),
        ("DepthwiseConv2dNative", "", images, explicit),
        ("Conv3D", "V2", volumes, {"strides": [1, 1, 2, 3, 1], "padding": "SAME"}),
    ]
    for op, suffix, x, attrs in convolutions:
        weights = _small(c, [2] * (x.ndim - 2) + [3, 2])
        dy = _small(c, getattr(tf.raw_ops, op)(input=x, filter=weights, **attrs).shape)
        _with_channels_first(c, op, "i-", {"input": x, "filter": weights}, **attrs)
        inputs = {"input_sizes": i32(x.shape), "filter": weights, "out_backprop": dy}
        _with_channels_first(c, f"{op}BackpropInput{suffix}", "s-i", inputs, **attrs)
        inputs = {"input": x, "filter_sizes": i32(weights.shape), "out_backprop": dy}
        _with_channels_first(c, f"{op}BackpropFilter{suffix}", "i-i", inputs, **attrs)
    inputs = {"input": images, "filter": _small(c, [2, 2, 3, 2])}
    _with_channels_first(c, "Conv2D", "i-", inputs, strides=ONES, dilations=[1, 2, 1, 1], padding="VALID")
    for suffix, x, sizes in [("3D", volumes, [1, 2, 3, 2, 1]), ("", images, [1, 3, 2, 1])]:
        window: dict[str, Any] = {"ksize": sizes, "strides": sizes, "padding": "SAME"}
        y = tf.nn.max_pool(x, **window).numpy()
        dy = _small(c, y.shape)
        pooled = {"orig_input": x, "orig_output": y, "grad": dy}
        _with_channels_first(c, f"MaxPool{suffix}", "i", {"input": x}, **window)
        _with_channels_first(c, f"MaxPool{suffix}Grad", "iii", pooled, **window)
        _with_channels_first(c, f"AvgPool{suffix}", "i", {"input" if suffix else "value": x}, **window)
        _with_channels_first(c, f"AvgPool{suffix}Grad", "si", {"orig_input_shape": i32(x.shape), "grad": dy}, **window)
    given = {"ksize": i32(sizes), "strides": i32(sizes)}
    _with_channels_first(c, "MaxPoolV2", "iss", {"input": images} | given, padding="SAME")
    _with_channels_first(c, "MaxPoolGradV2", "iiiss", pooled | given, padding="SAME")
    for listed in [i32([1, 2, 3, 4]), i64([5, 6]), c.random([4, 2], tf.int32)]:
        c.op("DataFormatVecPermute", listed)
        c.op("DataFormatVecPermute", listed, src_format="NCHW", dst_format="WHCN")
    c.op("DataFormatVecPermute", i32([1, 2, 3]), src_format="NCDHW", dst_format="NHWDC")
    c.op_fails("DataFormatVecPermute", i32([1, 2, 3]))
    c.op_fails("DataFormatVecPermute", i32([1, 2, 3, 4]), dst_format="NCDW")


def _batch_norm(c: Cases, shape: list[int], dtype: tf.DType, layout: str, training: bool, **attrs: Any) -> None:
    x, gradient = c.random(shape, dtype, -2, 2), c.random(shape, dtype, -1, 1)
    scale, offset, mean, variance = (c.random([shape[layout.index("C")]], low=0.5, high=2) for _ in range(4))
    common = {"data_format": layout, "is_training": training, "check": close(2)}
    c.op("FusedBatchNormV3", x, scale, offset, mean, variance, fetch=range(5 if training else 3), **common, **attrs)
    if training or layout.endswith("C"):  # TensorFlow has no other on a CPU.
        c.op("FusedBatchNormGradV3", gradient, x, scale, mean, variance, f32(0), fetch=range(3), **common)


def _batch_norms(c: Cases) -> None:
    for training in [True, False]:
        for dtype in [tf.float16, tf.bfloat16]:
            _batch_norm(c, [2, 2, 2, 3], dtype, "NHWC", training)
        _batch_norm(c, [2, 3, 2, 9], tf.float32, "NHWC", training, epsilon=0.1, exponential_avg_factor=0.25)
        _batch_norm(c, [2, 3, 4, 5], tf.float32, "NCHW", training)
        _batch_norm(c, [1, 1, 1, 2], tf.float32, "NHWC", training)
        _batch_norm(c, [2, 1, 2, 2, 3], tf.float32, "NDHWC", training)
        _batch_norm(c, [2, 3, 2, 1, 2], tf.float32, "NCDHW", training)
    x, each, none = c.random([2, 2, 2, 3]), c.random([3], low=1), f32([])
    c.op("FusedBatchNormV3", x, each, each, none, none, fetch=range(5))
    c.op("FusedBatchNormV3", x[:0], each, each, none, none, fetch=range(3))
    c.op("FusedBatchNormV3", x[:0], each, each, each, each, is_training=False, fetch=range(3))
    c.op("FusedBatchNormGradV3", x[:0], x[:0], each, each, each, f32(0), fetch=range(3))
    c.op_fails("FusedBatchNormV3", x, each, each, none, none, is_training=False)
    c.op_fails("FusedBatchNormV3", x, each, each, none, none, exponential_avg_factor=0.5)
    c.op_fails("FusedBatchNormV3", x, each[:2], each, each, each)
    c.op_fails("FusedBatchNormV3", x, each, each, each[None], each)
    c.op_fails("FusedBatchNormV3", x[0], each, each, each, each)
    c.op_fails("FusedBatchNormGradV3", x[:1], x, each, each, each, f32(0))
    c.op_fails("FusedBatchNormGradV3", x, x, each, none, each, f32(0))


def _resizes(c: Cases) -> None:
    modes: list[dict[str, Any]] = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    for mode, size in itertools.product(modes, [[7, 9], [2, 3], [1, 1], [4, 5]]):
        x, gradient = _small(c, [2, 4, 5, 2]), _small(c, [2, *size, 2])
        c.op("ResizeBilinear", x, i32(size), **mode)
        c.op("ResizeBilinearGrad", gradient, x, **mode)
        c.op("ResizeNearestNeighbor", x, i32(size), check=EXACT, **mode)
        c.op("ResizeNearestNeighborGrad", gradient, i32([4, 5]), **mode)
    for op in ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeNearestNeighborGrad"]:
        for dtype in supported(op):
            c.op(op, _small(c, [1, 3, 2, 2], dtype), i32([2, 3]))
        c.op(op, _small(c, [0, 2, 2, 1]), i32([3, 3]))
        for shape, size in [([2, 2, 1], [3, 3]), ([1, 2, 2, 1], [0, 3]), ([1, 2, 2, 1], [3])]:
            c.op_fails(op, _small(c, shape), i32(size))
    for op in ["ResizeBilinear", "ResizeNearestNeighbor"]:
        c.op_fails(op, _small(c, [1, 0, 2, 1]), i32([3, 3]))
        c.op_fails(op, _small(c, [1, 2, 2, 1]), i32([3, 3]), align_corners=True, half_pixel_centers=True)
    for dtype in supported("ResizeBilinearGrad"):
        c.op("ResizeBilinearGrad", _small(c, [1, 3, 3, 1]), _small(c, [1, 2, 2, 1], dtype))


def add_cases(c: Cases) -> None:
    for add in [_matmuls, _fused_ops, _biases, _activations, _losses, _convolutions, _pooling, _batch_norms, _resizes]:
        add(c)
    _padding_products(c)
    _channels_first(c)
