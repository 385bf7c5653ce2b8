"""Clients decode images and adjust their colours with tf.image."""

from typing import Any

import numpy as np
import tensorflow as tf
import toy

image = tf.image
SEED = [1, 2]


def prepare(file: tf.Tensor) -> Any:
    x = image.convert_image_dtype(tf.io.decode_png(file, channels=3), tf.float32)
    return [
        *(image.adjust_brightness(x, 0.1), image.adjust_contrast(x, 1.5), image.adjust_gamma(x, 0.8)),
        *(image.adjust_hue(x, 0.2), image.adjust_saturation(x, 0.6), image.hsv_to_rgb(image.rgb_to_hsv(x) * 0.9)),
        *(image.grayscale_to_rgb(image.rgb_to_grayscale(x)), image.rgb_to_yuv(x), image.per_image_standardization(x)),
        *(image.stateless_random_contrast(x, 0.5, 1.5, SEED), image.stateless_random_brightness(x, 0.2, SEED)),
        *(image.total_variation(x), image.psnr(x, x * 0.9, 1.0), image.ssim(x, x * 0.9, 1.0, filter_size=3)),
        image.convert_image_dtype(x * 1.2, tf.uint8, saturate=True),
    ]


files = [tf.io.encode_png(pixels.astype(np.uint8)).numpy() for pixels in toy.integers(256, 5, 4, 3)[:2]]
toy.assert_clients_match_tensorflow(prepare, *files)
