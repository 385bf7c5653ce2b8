"""FedAvg on a model whose own layers add noise, and crop, flip, turn and zoom its images at random."""

import tensorflow as tf
import toy

layers = tf.keras.layers


def build() -> tf.keras.Model:
    geometry = [layers.RandomCrop(6, 6), layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomZoom(0.1)]
    geometry += [layers.RandomTranslation(0.1, 0.1), layers.Resizing(5, 5), layers.CenterCrop(4, 4)]
    light = [layers.RandomContrast(0.1), layers.RandomBrightness(0.1, (0, 1)), layers.GaussianNoise(0.01)]
    dropout = [layers.SpatialDropout2D(0.05), layers.GaussianDropout(0.01), layers.AlphaDropout(0.01)]
    return toy.stack([7, 7, 3], *geometry, *light, layers.Lambda(tf.stop_gradient), layers.Conv2D(2, 2), *dropout)


toy.fit(build, tf.sigmoid(toy.normal(7, 7, 3)).numpy(), 10 + toy.normal(1), rate=0.003)
