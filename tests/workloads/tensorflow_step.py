"""One function under jit_compile. Each argument is Python that runs first, and may change it."""

import os  # noqa: F401
import sys

import tensorflow as tf

scale, size, dtype, device = 0.25, 4, tf.float32, None
# Long enough for XLA to abbreviate it when it prints a program.
table = [float(number) for number in range(32)]
for statement in sys.argv[1:]:
    exec(statement)


@tf.function(jit_compile=True, autograph=False)
def step(x):
    picked = tf.gather(tf.constant(table, dtype), tf.cast(x, tf.int32))
    return tf.reduce_sum(tf.tanh(x @ x / 512) * scale + picked)


with tf.device(device):
    values = tf.constant(range(size * size), dtype, (size, size))
    print(step(values).numpy())
