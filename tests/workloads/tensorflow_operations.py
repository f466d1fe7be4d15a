"""Runs many kinds of operation under jit_compile, and prints a digest of each one's results.

XLA serializes each kind in its own way, so a hit must be compared with a compile for each.
The arguments name those to leave out.
"""

import hashlib
import sys

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

_RANDOM = np.random.default_rng(0)
# Of NumPy, since the null GPU cannot launch all the kernels of eager TensorFlow.
MATRIX = _RANDOM.normal(size=(8, 8)).astype("float32")
LARGE = _RANDOM.normal(size=(256, 256)).astype("float32")
TOTAL = tf.Variable(MATRIX)
GENERATOR = tf.random.Generator(state=tf.Variable(np.array([1, 2, 3])), alg="philox")


def image(x):
    return tf.reshape(x, (1, 4, 4, 4))


def positive(x):
    return x @ tf.transpose(x) + 8 * tf.eye(8)


def large(x, dtype=tf.float32):
    return tf.cast(tf.tile(x, (32, 32)), dtype) @ tf.cast(LARGE, dtype)


def gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_sum(function(x) ** 2)
    return tf.convert_to_tensor(tape.gradient(y, x))


def convolution(x):
    return tf.nn.conv2d(image(x), tf.reshape(x, (2, 2, 4, 4)), 1, "SAME")


OPERATIONS = {
    "softmax": lambda x: tf.nn.softmax(x @ x),
    "large_constant": large,
    "large_reduction": lambda x: tf.reduce_sum(tf.tanh(large(x)), axis=0),
    "narrow_types": lambda x: (large(x, tf.bfloat16), tf.exp(tf.cast(x, tf.float16))),
    "special": lambda x: (tf.math.erf(x), tf.math.lgamma(x), tf.sin(tf.cast(x, tf.float64))),
    "convolution": lambda x: gradient(convolution, x),
    "pooling": lambda x: gradient(lambda y: tf.nn.max_pool2d(image(y), 2, 2, "VALID"), x),
    "sort": lambda x: (tf.sort(x), tf.argsort(x), tf.argmax(x)),
    "top_k": lambda x: tf.math.top_k(x, 3),
    "approximate_top_k": lambda x: tf.math.approx_max_k(x, 2),
    "fft": lambda x: tf.signal.fft(tf.complex(x, x)),
    "cholesky": lambda x: tf.linalg.cholesky_solve(tf.linalg.cholesky(positive(x)), x),
    "qr": tf.linalg.qr,
    "eigh": lambda x: tf.linalg.eigh(positive(x)),
    "scatter": lambda x: gradient(lambda y: tf.gather(y, tf.argmax(y)), x),
    "cumsum": tf.cumsum,
    "condition": lambda x: tf.cond(x[0, 0] > 0, lambda: x + 1, lambda: x * 2),
    "loop": lambda x: tf.scan(lambda total, row: tf.tanh(total + row), x),
    "dynamic_shape": lambda x: tf.boolean_mask(x, x > 0),
    "unique": lambda x: tf.unique(tf.cast(x[0] * 2, tf.int32)),
    "bound": lambda x: tf.range(xla.set_bound(tf.argmax(x[0], output_type=tf.int32), 8)),
    "sharding": lambda x: xla.sharding(x, sharding=b"") + 1,
    "variable": TOTAL.assign_add,
    "stateless_random": lambda x: x + tf.random.stateless_normal(x.shape, (1, 2)),
    "generator": lambda x: x + GENERATOR.uniform(x.shape),
}

for name, operation in OPERATIONS.items():
    if name in sys.argv[1:]:
        continue
    compiled = tf.function(operation, jit_compile=True, autograph=False)
    results = tf.nest.flatten([compiled(MATRIX), compiled(-MATRIX)])
    data = b"".join(result.numpy().tobytes() for result in results)
    print(name, hashlib.sha256(data).hexdigest()[:16])
