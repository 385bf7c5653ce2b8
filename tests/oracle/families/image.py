"""The colours, sizes and geometry of images; and convolution, pooling and normalisation beyond two dimensions."""

from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import FLOATS, f32, i32, supported
from recorder import EXACT, Cases, close


def add_colors(c: Cases) -> None:
    pixels = np.concatenate([c.random([1, 9, 3], low=0, high=1), f32([[[0, 0, 0], [1, 1, 0], [0.3, 0.3, 0.3]]])], 1)
    for op in ("RGBToHSV", "HSVToRGB"):
        for dtype in FLOATS:
            c.op(op, pixels.astype(dtype.as_numpy_dtype), check=close(4))
        c.op(op, f32([-1, 3, 2]))
        c.op_fails(op, c.random([2, 4]))
    for op in ("AdjustHue", "AdjustSaturation", "AdjustContrastv2"):
        for amount in (-0.3, 0.0, 0.6, 2.2):
            c.op(op, pixels, amount)
        c.op(op, c.random([2, 2, 2, 3]), 0.5, check=close(4))
        c.op(op, c.random([0, 2, 2, 3]), 0.5)
        c.op_fails(op, pixels[0], 0.5)
        c.op_fails(op, pixels, [0.5])


def add_resampling(c: Cases) -> None:
    c.check = close(4)
    images, resized = c.random([2, 5, 4, 2]), c.random([2, 3, 9, 2])
    modes: list[dict[str, Any]] = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    for size in ([3, 9], [1, 1], [5, 4]):
        for mode in modes:
            c.op("ResizeBicubic", images, size, **mode)
        for mode in modes[:2]:
            c.op("ResizeArea", images, size, **mode)
    for mode in modes:
        c.op("ResizeBicubicGrad", resized, images, **mode)
    for op in ("ResizeBicubic", "ResizeArea"):
        c.op(op, c.random([1, 3, 3, 1], tf.uint8), [2, 4])
        c.op(op, images[:0], [2, 4])
        c.op_fails(op, images, [0, 4])
        c.op_fails(op, images[:, :0], [2, 4])
    placement = f32([0.7, 2.1]), f32([-0.4, 1.5])
    for kernel in ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"):
        c.op("ScaleAndTranslate", images, [3, 9], *placement, kernel_type=kernel)
    c.op("ScaleAndTranslate", images, [3, 9], *placement, antialias=False)
    c.op("ScaleAndTranslateGrad", resized, images, *placement)
    c.op_fails("ScaleAndTranslate", images, [3, 9], f32([0, 1]), f32([0, 0]))
    c.op_fails("ScaleAndTranslate", images, [3, 9], *placement, kernel_type="sinc")


def add_warping(c: Cases) -> None:
    op, images = "ImageProjectiveTransformV3", c.random([2, 4, 5, 2])
    transforms = f32([[2.3, 1.1, -11.2, -1.7, 2.9, 0.3, 0, 0], [1, 0.2, 0.4, 0.1, 1, -0.7, -0.5, 0]])
    for interpolation in ("NEAREST", "BILINEAR"):
        for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP"):
            c.op(op, images, transforms, [5, 9], 7.0, interpolation=interpolation, fill_mode=mode)
    for dtype in supported(op, "dtype"):
        c.op(op, c.random([2, 3, 3, 1], dtype), transforms[1:], [3, 2], 1.0, interpolation="NEAREST")
    c.op_fails(op, images, transforms[:, :7], [2, 2], 0.0, interpolation="NEAREST")
    c.op_fails(op, images, transforms, [0, 2], 0.0, interpolation="NEAREST")
    boxes = f32([[0, 0, 1, 1], [0.9, -0.3, 0.2, 1.2], [0.1, 0.2, 0.5, 0.6]])
    for method in ("bilinear", "nearest"):
        for size in ([3, 4], [1, 1]):
            c.op("CropAndResize", images, boxes, [1, 0, 1], size, method=method, extrapolation_value=-20.0)
    c.op("CropAndResize", c.random([1, 2, 2, 1], tf.uint8), boxes[:0], i32([]), [2, 2])
    c.op_fails("CropAndResize", images, boxes, [0, 1, 2], [2, 2])
    c.op_fails("CropAndResize", images, boxes, [0, 1], [2, 2])


def add_patches(c: Cases) -> None:
    window = {"ksizes": [1, 2, 3, 1], "strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1]}
    for padding in ("SAME", "VALID"):
        for dtype in (tf.float32, tf.uint8):
            c.op("ExtractImagePatches", c.random([2, 5, 6, 2], dtype), padding=padding, check=EXACT, **window)
    c.op_fails("ExtractImagePatches", c.random([5, 6, 2]), padding="SAME", **window)
    c.op_fails("ExtractImagePatches", c.random([1, 5, 6, 2]), padding="SAME", **window | {"ksizes": [2, 2, 2, 1]})


def add_volumes(c: Cases) -> None:
    shape = [2, 4, 3, 5, 2]
    for padding, strides in (("SAME", [1, 1, 1, 1, 1]), ("SAME", [1, 2, 1, 3, 1]), ("VALID", [1, 2, 1, 2, 1])):
        window = {"strides": strides, "padding": padding}
        for dtype in (tf.float32, tf.float64):
            x, kernel = c.random(shape, dtype, -1, 1), c.random([3, 2, 2, 2, 3], dtype, -1, 1)
            dy = c.random(tf.nn.conv3d(x, kernel, **window).shape, dtype, -1, 1)
            c.op("Conv3D", x, kernel, **window)
            c.op("Conv3DBackpropInputV2", shape, kernel, dy, **window)
            c.op("Conv3DBackpropFilterV2", x, i32(kernel.shape), dy, **window)
        pool = {"ksize": [1, 3, 2, 2, 1], **window}
        ties = f32(c.random(shape, tf.int32))
        y = tf.raw_ops.MaxPool3D(input=ties, **pool).numpy()
        c.op("MaxPool3D", ties, **pool)
        c.op("MaxPool3DGrad", ties, y, c.random(y.shape), **pool)
        c.op("AvgPool3D", ties, **pool)
        c.op("AvgPool3DGrad", shape, c.random(y.shape), **pool)
    c.op("Conv3D", x[:0], kernel, **window)
    c.op_fails("Conv3D", x[..., :1], kernel, **window)
    c.op_fails("Conv3DBackpropInputV2", shape, kernel, dy[:1], **window)
    c.op_fails("MaxPool3D", ties[0], **pool)
    c.op_fails("MaxPool3DGrad", ties, y, y[:1], **pool)


def add_response_normalization(c: Cases) -> None:
    x = c.random([2, 1, 2, 7])
    settings: list[dict[str, Any]] = [{}, {"depth_radius": 1, "bias": 2.0, "alpha": 0.1, "beta": 0.75}]
    for attrs in settings:
        c.op("LRN", x, **attrs)
        c.op("LRNGrad", c.random(x.shape), x, tf.raw_ops.LRN(input=x, **attrs).numpy(), **attrs)
    c.op_fails("LRN", x[0])
    c.op_fails("LRNGrad", x, x, x[:1])


def add_crop_gradients(c: Cases) -> None:
    images, sources = c.random([2, 4, 5, 2], low=-1, high=1), i32([1, 0, 1])
    boxes = f32([[0.1, 0.2, 0.9, 0.7], [0.8, 1.3, -0.2, 0.1], [0, 0, 1, 1]])
    for size in ([3, 4], [1, 1], [4, 1]):
        gradient = c.random([3, *size, 2], low=-1, high=1)
        for method, dtype in [("bilinear", tf.float32), ("nearest", tf.float16)]:
            c.op("CropAndResizeGradImage", gradient, boxes, sources, i32(images.shape), T=dtype, method=method)
        c.op("CropAndResizeGradBoxes", gradient, images, boxes, sources, check=close(4))
    c.op("CropAndResizeGradBoxes", gradient[:0], images, boxes[:0], sources[:0])
    c.op_fails("CropAndResizeGradBoxes", gradient, images, boxes, sources + 1)
    c.op_fails("CropAndResizeGradImage", gradient, boxes, sources, [2, 4, 5, 3], T=tf.float32)


def add_cases(c: Cases) -> None:
    for add in (add_colors, add_resampling, add_warping, add_patches, add_volumes, add_response_normalization):
        add(c)
    add_crop_gradients(c)
