"""Unweighted FedProx and Mime Lite, Mime Lite with a schedule, and AdamW, RMSProp and Adafactor."""

import tensorflow as tf
import tensorflow_federated as tff
import toy

algorithms, optimizers = tff.learning.algorithms, tff.learning.optimizers
model_fn, data = toy.regression()

for process in (
    algorithms.build_unweighted_fed_prox(model_fn, 0.1, optimizers.build_adamw(0.05), optimizers.build_rmsprop(0.02)),
    algorithms.build_unweighted_mime_lite(
        model_fn, optimizers.build_sgdm(0.05, 0.5), loop_implementation=tff.learning.LoopImplementation.DATASET_ITERATOR
    ),
    algorithms.build_mime_lite_with_optimizer_schedule(
        model_fn, tf.keras.optimizers.schedules.PiecewiseConstantDecay([1], [0.05, 0.02]), optimizers.build_sgdm(0.1)
    ),
):
    toy.assert_learns(process, data)


def adafactor_step(weights: tf.Tensor) -> tf.Tensor:
    optimizer = optimizers.build_adafactor(0.05)
    return optimizer.next(optimizer.initialize([tf.TensorSpec(weights.shape)]), [weights], [tf.sin(weights)])[1]


toy.assert_clients_match_tensorflow(adafactor_step, *toy.normal(3, 2)[:2])
