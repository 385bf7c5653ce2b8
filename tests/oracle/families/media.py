"""GIF, BMP and WAV files, writing and cropping JPEG, boxes, and the positions in a max pooling."""

import itertools
import struct
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import Array, f32, i64, supported
from recorder import EXACT, SHAPE_ONLY, Cases


def gif_frame(pixels: Array, top: int = 0, left: int = 0, clear: int | None = None, interlaced: bool = False) -> bytes:
    """With 128 colours, and a reset before each pixel, every code of the compression is one byte."""
    height, width = pixels.shape
    if interlaced:
        pixels = np.concatenate([pixels[0::8], pixels[4::8], pixels[2::4], pixels[1::2]])
    codes = b"".join(bytes([0x80, index]) for index in pixels.flat) + b"\x81"
    control = b"" if clear is None else b"\x21\xf9\x04\x01\0\0" + bytes([clear, 0])
    place = struct.pack("<cHHHHB", b",", left, top, width, height, 0x40 * interlaced)
    return control + place + bytes([7, len(codes)]) + codes + b"\0"


def gif(*frames: bytes) -> bytes:
    palette = bytes(value * 7 % 256 for value in range(3 * 128))
    return b"GIF89a" + struct.pack("<HHBBB", 4, 9, 0x86, 0, 0) + palette + b"".join(frames) + b";"


def bmp(pixels: Array, upwards: bool = True) -> bytes:
    height, width, depth = pixels.shape
    rows = b"".join(row.tobytes() + bytes(-row.size % 4) for row in pixels)
    header = struct.pack("<IiiHH24x", 40, width, height if upwards else -height, 1, 8 * depth)
    return b"BM" + struct.pack("<I4xI", 54 + len(rows), 54) + header + rows


def add_gif_and_bmp(c: Cases) -> None:
    whole, part = c.random([9, 4], tf.uint8, 0, 128), c.random([2, 3], tf.uint8, 0, 3)
    still = gif(gif_frame(whole, interlaced=True))
    moving = gif(gif_frame(whole, clear=int(whole[0, 0])), gif_frame(part, 1, 2, clear=1), gif_frame(part, 5))
    for file in (still, moving):
        c.op("DecodeGif", file)
        c.op("DecodeImage", file, dtype=tf.uint16)
        c.op("DecodeImage", file, dtype=tf.float32, expand_animations=False, channels=3)
    c.op("DecodePng", still)
    c.op("DecodeGif", tf.io.encode_png(c.random([2, 2, 1], tf.uint8)).numpy())
    c.op_fails("DecodeJpeg", moving)
    c.op_fails("DecodeImage", still, channels=1)
    c.op_fails("DecodeBmp", still)
    for broken in (gif(), still[:-9], still[:20]):
        c.op_fails("DecodeGif", broken)
    for depth, upwards in itertools.product((1, 3, 4), (False, True)):
        file = bmp(c.random([2, 3, depth], tf.uint8, 0, 256), upwards)
        for channels in (0, 3, 4):
            c.op("DecodeBmp", file, channels=channels)
    c.op("DecodeImage", file, dtype=tf.float32)
    c.op_fails("DecodePng", file)
    for broken in (file[:-1], file[:20], bmp(c.random([1, 2, 2], tf.uint8))):
        c.op_fails("DecodeBmp", broken)


def add_jpeg_and_wav(c: Cases) -> None:
    for channels, quality in ((1, 0), (3, 50), (3, 100)):
        pixels = c.random([17, 10, channels], tf.uint8, 0, 256)
        c.op("EncodeJpegVariableQuality", pixels, quality)
        c.op("ExtractJpegShape", tf.io.encode_jpeg(pixels).numpy(), output_type=tf.int64)
    c.op_fails("EncodeJpegVariableQuality", pixels, 101)
    c.op_fails("EncodeJpegVariableQuality", pixels[..., :2], 50)
    c.op_fails("ExtractJpegShape", b"no JPEG")
    file = tf.io.encode_jpeg(pixels, chroma_downsampling=False).numpy()
    for window in ([0, 0, 17, 10], [9, 3, 5, 6]):
        c.op("DecodeAndCropJpeg", file, window)
    for window in ([0, 0, 18, 10], [-1, 0, 2, 2], [0, 0, 0, 1], [0, 0, 1]):
        c.op_fails("DecodeAndCropJpeg", file, window)
    sound = tf.audio.encode_wav(c.random([5, 2], low=-1, high=1), 8000).numpy()
    for channels, samples in ((-1, -1), (1, 3), (3, 7)):
        c.op("DecodeWav", sound, desired_channels=channels, desired_samples=samples)
    for broken in (b"", sound[:-3], sound[:20] + b"\3" + sound[21:]):
        c.op_fails("DecodeWav", broken)


def add_boxes(c: Cases) -> None:
    objects, none = f32([[[0.1, 0.2, 0.5, 0.9], [0.6, 0, 1, 0.3]]]), np.zeros([1, 0, 4], np.float32)
    op = "StatelessSampleDistortedBoundingBox"
    for seed in range(8):
        c.op(op, [48 + 50 * seed, 64, 3], objects, 0.1 * seed, [seed, 2])
        c.op(op, i64([32, 500, 1]), none, 0.0, [1, seed], use_image_if_no_bounding_boxes=True, area_range=[0.01, 0.1])
    c.op(op, [8, 8, 3], objects, 2.0, [1, 2], aspect_ratio_range=[0.5, 2.0], max_attempts=3)
    c.op("SampleDistortedBoundingBoxV2", [8, 8, 3], objects, 0.1, check=SHAPE_ONLY)
    for size, boxes, covered in (([8, 8], objects, 0.1), ([8, 8, 3], none, 0.1), ([8, 8, 3], objects + 1, 0.1)):
        c.op_fails(op, size, boxes, covered, [1, 2])
    c.op_fails(op, [8, 8, 3], objects, 0.1, [1, 2], area_range=[0.5, 2.0])
    boxes, scores = c.random([30, 4], low=0, high=1), f32(c.random([30], tf.int32))
    for most, overlap, least in ((30, 0.2, -np.inf), (4, 0.5, 0.0), (0, 0.5, 0.0), (30, 0.0, 2.0)):
        c.op("NonMaxSuppressionV3", boxes, scores, most, overlap, least)
    c.op_fails("NonMaxSuppressionV3", boxes, scores[1:], 3, 0.5, 0.0)
    c.op_fails("NonMaxSuppressionV3", boxes, scores, 3, 1.5, 0.0)


def add_pool_positions(c: Cases) -> None:
    for dtype in supported("MaxPoolWithArgmax"):
        c.op("MaxPoolWithArgmax", c.random([2, 3, 2, 2], dtype), ksize=[1, 2, 2, 1], strides=[1] * 4, padding="SAME")
    x = f32(c.random([2, 5, 4, 2], tf.int32, 0, 4))
    for padding, across in itertools.product(("SAME", "VALID"), (False, True)):
        window: dict[str, Any] = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": padding}
        y, positions = (
            t.numpy() for t in tf.raw_ops.MaxPoolWithArgmax(input=x, include_batch_in_index=across, **window)
        )
        c.op("MaxPoolWithArgmax", x, include_batch_in_index=across, **window)
        c.op("MaxPoolGradWithArgmax", x, y + 1, positions, include_batch_in_index=across, **window)
        c.op("MaxPoolGradGrad", x, y, c.random(x.shape), **window)
    c.op("MaxPoolWithArgmax", x, Targmax=tf.int32, **window)
    c.op_fails("MaxPoolGradGrad", x, y, y, **window)


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for add in (add_gif_and_bmp, add_jpeg_and_wav, add_boxes, add_pool_positions):
        add(c)
