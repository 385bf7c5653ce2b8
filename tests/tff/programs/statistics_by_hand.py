"""Clients compute regressions, principal components, spectra and other statistics with tf.linalg and tf.signal."""

from typing import Any

import tensorflow as tf
import toy

linalg = tf.linalg


def summarize(x: tf.Tensor) -> Any:
    mean, variance = tf.nn.moments(x, [0])
    covariance = linalg.matmul(x - mean, x - mean, transpose_a=True) / 8
    spectrum = tf.abs(tf.signal.stft(tf.reshape(x, [-1]), frame_length=8, frame_step=4))
    labels = tf.argmax(x, axis=1)
    return [
        *(variance, linalg.eigvalsh(covariance), linalg.logdet(covariance), linalg.expm(covariance), linalg.pinv(x)),
        linalg.lstsq(x[:, :2], x[:, 2:], l2_regularizer=0.1),
        linalg.cholesky_solve(linalg.cholesky(covariance), tf.eye(3)),
        *(tf.norm(x, axis=[0, 1]), tf.sort(x, axis=0), tf.math.cumulative_logsumexp(x), tf.math.reduce_std(x)),
        tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log1p(spectrum)),
        tf.math.confusion_matrix(labels, tf.argmin(x, axis=1), 3),
        tf.math.unsorted_segment_mean(x, labels, 3),
        tf.histogram_fixed_width(x, [-2.0, 2.0], 4),
        tf.map_fn(lambda row: tf.searchsorted(tf.sort(row), [0.0])[0], x, fn_output_signature=tf.int32),
    ]


toy.assert_clients_match_tensorflow(summarize, *toy.normal(8, 3)[:2])
