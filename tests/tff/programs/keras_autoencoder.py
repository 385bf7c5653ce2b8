"""FedAvg on an image autoencoder with depthwise, dilated and transposed convolutions."""

import tensorflow as tf
import toy

layers = tf.keras.layers


def build() -> tf.keras.Model:
    encoder = [
        layers.SeparableConv2D(4, 3, padding="same", depth_multiplier=2),
        layers.ReLU(max_value=6),
        layers.DepthwiseConv2D(3, strides=2, padding="same"),
        layers.PReLU(shared_axes=[1, 2]),
        layers.Conv2D(2, 2, dilation_rate=2, padding="same", activation="elu"),
        layers.AveragePooling2D(2, padding="same"),
    ]
    decoder = [
        layers.UpSampling2D(interpolation="bilinear"),
        layers.Conv2DTranspose(2, 3, strides=2, padding="same"),
        layers.LeakyReLU(),
        layers.UpSampling2D(),
        layers.Cropping2D(4),
        layers.Conv2D(1, 1, activation="sigmoid"),
    ]
    return tf.keras.Sequential([tf.keras.Input((8, 8, 1)), *encoder, *decoder])


images = tf.sigmoid(toy.normal(8, 8, 1) + 1).numpy()
toy.fit(build, images, images, rate=0.2, loss=tf.keras.losses.BinaryCrossentropy())
