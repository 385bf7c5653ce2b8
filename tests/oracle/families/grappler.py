"""The fused ops that Grappler leaves in a client's graph. Each must give what the ops that it stands for do."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from dtypes import SIGNED, Array, extremes
from recorder import Cases, close
from tensorflow.python.framework import op_def_library, op_def_registry

Build = Callable[..., Any]
STEPS: dict[str, Build] = {
    "Relu": tf.nn.relu,
    "LeakyRelu": lambda x: tf.nn.leaky_relu(x, 0.3),
    "Tanh": tf.tanh,
    "GeluExact": tf.nn.gelu,
    "GeluApproximate": lambda x: tf.nn.gelu(x, approximate=True),
    "Mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
    "_MklSwish": lambda x: x * tf.sigmoid(x),
}


def fused(op: str, outputs: int = 1, dtype: tf.DType = tf.float32, **attrs: Any) -> Build:
    """Python has no wrappers for these ops."""

    def build(*tensors: tf.Tensor) -> Any:
        kinds = {attr.name: attr.type for attr in op_def_registry.get(op).attr}
        count = len(tensors) - 2
        implied = {"T": tensors[0].dtype, "U": tf.float32, "num_args": count, "TArgs": [tf.float32] * count}
        implied |= {"num_host_args": 0, "num_side_inputs": 0}
        values = {name: value for name, value in (implied | attrs).items() if name in kinds}
        protos = {name: op_def_library.value_to_attr_value(value, kinds[name], name) for name, value in values.items()}
        graph = tf.compat.v1.get_default_graph()
        return graph.create_op(op, list(tensors), [dtype] * outputs, name="fused", attrs=protos).outputs[:3]

    return build


def add_products(c: Cases) -> None:
    def small(*shape: int) -> Array:
        return c.random(shape, low=-1, high=1)

    def window(rank: int) -> dict[str, Any]:
        return {"strides": [1] * rank, "padding": "SAME"}

    images, volumes = small(1, 3, 3, 2), small(1, 2, 3, 3, 2)
    products: list[tuple[str, Build, list[Array], dict[str, Any]]] = [
        ("_FusedMatMul", lambda a, b: a @ tf.transpose(b), [small(3, 5), small(4, 5)], {"transpose_b": True}),
        ("_FusedConv2D", lambda x, w: tf.nn.conv2d(x, w, **window(4)), [images, small(2, 2, 2, 4)], window(4)),
        ("_FusedConv3D", lambda x, w: tf.nn.conv3d(x, w, **window(5)), [volumes, small(1, 2, 2, 2, 4)], window(5)),
        (
            "_FusedDepthwiseConv2dNative",
            lambda x, w: tf.nn.depthwise_conv2d(x, w, **window(4)),
            [images, small(2, 2, 2, 2)],
            window(4),
        ),
    ]
    for op, product, inputs, attrs in products:
        for name, step in STEPS.items():
            build = fused(op, fused_ops=["BiasAdd", name], leakyrelu_alpha=0.3, **attrs)
            c.graph_like(f"{op} {name}", build, lambda x, w, b, p=product, s=step: s(p(x, w) + b), *inputs, small(4))
        build = fused(op, fused_ops=["BiasAdd", "Add", "Relu"], **attrs)
        other = small(*product(*inputs).shape)
        c.graph_like(op, build, lambda x, w, b, y, p=product: tf.nn.relu(p(x, w) + b + y), *inputs, small(4), other)
    for steps in (["BiasAdd", "Relu"], ["BiasAdd", "Tanh"]):
        c.graph_like(
            "channels first",
            fused("_FusedConv2D", fused_ops=steps, data_format="NCHW", **window(4)),
            lambda x, w, b, step=STEPS[steps[1]]: tf.transpose(
                step(tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), w, **window(4)) + b), [0, 3, 1, 2]
            ),
            *(small(1, 2, 3, 3), small(2, 2, 2, 4), small(4)),
        )
    c.graph_like(
        "padded volumes",
        fused("_FusedConv3D", fused_ops=["BiasAdd"], padding_list=[0, 0, 1, 0, 0, 2, 0, 0, 0, 0], **window(5)),
        lambda x, w, b: tf.nn.conv3d(tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0], [0, 0]]), w, **window(5)) + b,
        *products[2][2],
        small(4),
    )
    c.graph_like(
        "attention",
        fused("_MklFusedBatchMatMulV2", fused_ops=["Mul", "Add"], adj_y=True),
        lambda x, y, scale, mask: tf.matmul(x, y, adjoint_b=True) * scale + mask,
        *(small(1, 2, 3, 4), small(1, 2, 3, 4), small(), small(1, 1, 3, 3)),
    )


def add_normalizations(c: Cases) -> None:
    def normalized(x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor, axes: list[int]) -> tf.Tensor:
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keepdims=True), offset, scale, 0.01)

    x = c.random([2, 4, 2, 4])
    each = [c.random([4], low=0.5, high=2) for _ in range(4)]
    c.graph_like("layer", fused("_MklLayerNorm", epsilon=0.01), lambda *a: normalized(*a, axes=[3]), x, *each[:2])
    for axes, shape in (([1, 2], [4]), ([2, 3], [1, 4, 1, 1])):
        build = fused("_MklFusedInstanceNorm", epsilon=0.01, reduction_axes=axes, fused_ops=["Relu"])
        factors = [values.reshape(shape) for values in each[:2]]
        c.graph_like("instance", build, lambda *a, axes=axes: tf.nn.relu(normalized(*a, axes=axes)), x, *factors)
    for training in (False, True):

        def model(*inputs: tf.Tensor, training: bool = training) -> Any:
            y, mean, variance = tf.compat.v1.nn.fused_batch_norm(*inputs, epsilon=0.01, is_training=training)
            return tf.nn.relu(y), mean, variance

        build = fused("_FusedBatchNormEx", 6, epsilon=0.01, is_training=training, activation_mode="Relu")
        c.graph_like("batch", build, model, x, *each)


def add_elementwise(c: Cases) -> None:
    def in_a_loop(step: Build) -> Build:
        def build(x: tf.Tensor) -> Any:
            return tf.compat.v1.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, step(y)), (0, x))[1]

        return build

    x = c.random([7], low=-3, high=3)
    c.graph_like("swish", fused("_MklSwish"), STEPS["_MklSwish"], x)
    c.graph_like("mish", fused("_MklFusedMish"), STEPS["Mish"], x)
    c.graph("composition", fused("_UnaryOpsComposition", op_names=["Abs", "Sin", "Selu", "Sigmoid", "Relu"]), x)
    for dtype in SIGNED:
        c.graph("hashed numbers", fused("_TensorToHashBucketFast", dtype=tf.int64, num_buckets=1000), extremes(dtype))

    weights, bias = c.random([3, 3], low=-1, high=1), c.random([3])
    layer = fused("_FusedMatMul", fused_ops=["BiasAdd", "GeluExact"])
    tf.compat.v1.disable_control_flow_v2()
    c.graph_like(
        "in a lowered loop",
        in_a_loop(lambda y: tf.reshape(layer(y, tf.constant(weights), tf.constant(bias))[0], [2, 3])),
        in_a_loop(lambda y: tf.nn.gelu(y @ weights + bias)),
        c.random([2, 3]),
    )
    tf.compat.v1.enable_control_flow_v2()


def add_cases(c: Cases) -> None:
    c.check = close(2)
    for add in (add_products, add_normalizations, add_elementwise):
        add(c)
