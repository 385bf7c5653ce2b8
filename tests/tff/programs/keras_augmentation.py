"""FedAvg on a model whose own layers add noise, and crop, flip, turn and zoom its images at random."""

import tensorflow as tf
import toy

layers = tf.keras.layers


def build(stateless: bool = False) -> tf.keras.Model:
    geometry = [layers.RandomCrop(6, 6), layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomZoom(0.1)]
    geometry += [layers.RandomTranslation(0.1, 0.1), layers.Resizing(5, 5), layers.CenterCrop(4, 4)]
    light = [layers.RandomContrast(0.1), layers.RandomBrightness(0.1, (0, 1)), layers.GaussianNoise(0.01)]
    dropout = [layers.SpatialDropout2D(0.05), layers.GaussianDropout(0.01), layers.AlphaDropout(0.01)]
    if stateless:
        for layer in [*geometry, *light, *dropout]:
            # The image layers ignore the `rng_type` of their constructors.
            if hasattr(layer, "_random_generator"):
                layer._random_generator._rng_type = "stateless"
    return toy.stack([7, 7, 3], *geometry, *light, layers.Lambda(tf.stop_gradient), layers.Conv2D(2, 2), *dropout)


images, labels = tf.sigmoid(toy.normal(7, 7, 3)).numpy(), 10 + toy.normal(1)
# Stateless draws are the same on any worker, so this training can be compared with TFF's.
toy.fit(lambda: build(stateless=True), images, labels, rate=0.003)
toy.fit(build, images, labels, rate=0.003, repeatable=False)
