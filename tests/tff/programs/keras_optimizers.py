"""Clients train with Keras's optimisers, new and legacy, on dense and on sparse gradients."""

from typing import Any

import tensorflow as tf
import toy

new, legacy = tf.keras.optimizers, tf.keras.optimizers.legacy
TABLE = toy.normal(2)[:4]


def optimizers() -> list[Any]:
    return [
        *(legacy.SGD(0.1), legacy.SGD(0.1, 0.9, nesterov=True), legacy.Adam(0.1), legacy.Adam(0.1, amsgrad=True)),
        *(legacy.Adagrad(0.1), legacy.Adadelta(1.0), legacy.Adamax(0.1), legacy.Nadam(0.1), legacy.Ftrl(0.1)),
        *(legacy.RMSprop(0.1, momentum=0.5), legacy.RMSprop(0.1, momentum=0.5, centered=True)),
        # These two have variables that start from the values of others.
        new.SGD(new.schedules.ExponentialDecay(0.1, 1, 0.5), jit_compile=False),
        new.Adam(0.1, use_ema=True, ema_momentum=0.5, jit_compile=False),
        new.SGD(0.1, 0.9, clipnorm=1.0, jit_compile=False),
        *(kind(0.1, jit_compile=False) for kind in (new.AdamW, new.Lion, new.Adafactor, new.RMSprop, new.Ftrl)),
    ]


def step(optimizer: Any, table: tf.Variable, bias: tf.Variable, rows: tf.Tensor) -> None:
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(tf.gather(table, rows) + bias - 1))
    optimizer.apply_gradients(zip(tape.gradient(loss, [table, bias]), [table, bias], strict=True))


def train(rows: tf.Tensor) -> Any:
    trainees = [(o, tf.Variable(TABLE), tf.Variable(tf.zeros([2]))) for o in optimizers()]

    @tf.function
    def run() -> Any:
        for trainee in trainees:
            step(*trainee, rows)
            step(*trainee, rows[:2])
        averaging = [o for o, _, _ in trainees if getattr(o, "use_ema", False)]
        slots = [variable.read_value() for variable in averaging[0].variables]
        return slots, [(table.read_value(), bias.read_value()) for _, table, bias in trainees]

    return run()


toy.assert_clients_match_tensorflow(train, [0, 2, 2], [3, 1, 0])
