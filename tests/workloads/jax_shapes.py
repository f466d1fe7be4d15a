"""Layers and their gradients at many shapes: the mix of small programs that fills a real cache.

Usage: jax_shapes.py SHAPES
"""

import sys

import jax
import jax.numpy as jnp


def attention(x):
    return (jax.nn.softmax(x @ x.T / 8) @ x).sum()


def feed_forward(x):
    return (jax.nn.gelu(x @ x.T) @ x).var()


def recurrence(x):
    return jax.lax.scan(lambda state, row: (jnp.tanh(state + row), None), x[0], x)[0].sum()


loss = 0.0
for shape in range(int(sys.argv[1])):
    x = jnp.sin(jnp.arange((8 + shape) * 32, dtype="float32")).reshape(-1, 32)
    for layer in attention, feed_forward, recurrence:
        loss += float(jax.jit(jax.grad(layer))(x).mean())
print("loss", loss.hex())
