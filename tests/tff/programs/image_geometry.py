"""Clients crop, pad, turn and resize images with tf.image."""

from typing import Any

import tensorflow as tf
import toy

image = tf.image
SEED = [3, 4]


def prepare(x: tf.Tensor) -> Any:
    batch = x[tf.newaxis]
    return [
        *(image.rot90(x, 3), image.flip_up_down(x), image.transpose(x), image.central_crop(x, 0.5)),
        *(
            image.resize_with_crop_or_pad(x, 4, 9),
            image.resize_with_pad(x, 4, 4),
            image.pad_to_bounding_box(x, 1, 1, 8, 8),
        ),
        *(image.stateless_random_crop(x, [3, 3, 2], SEED), image.stateless_random_flip_up_down(x, SEED)),
        *(image.resize(x, [4, 9], method) for method in ("bilinear", "nearest", "bicubic", "area", "lanczos3")),
        image.resize(x, [3, 3], antialias=True),
        image.crop_and_resize(batch, [[0.1, 0.2, 0.9, 0.7]], [0], [3, 3]),
        image.extract_patches(batch, [1, 2, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], "SAME"),
        *(image.sobel_edges(batch), *image.image_gradients(batch)),
    ]


toy.assert_clients_match_tensorflow(prepare, *toy.normal(6, 5, 2)[:2])
