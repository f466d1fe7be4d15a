"""Trains a small Keras model under jit_compile, and prints its losses and a prediction."""

import keras
import numpy as np

keras.utils.set_random_seed(0)
layers = keras.layers
tokens = keras.Input((8,), dtype="int32")
hidden = layers.Embedding(32, 16)(tokens)
hidden = layers.LayerNormalization()(hidden + layers.MultiHeadAttention(2, 8)(hidden, hidden))
hidden = layers.Dropout(0.1)(layers.Conv1D(16, 3, activation="gelu")(hidden))
model = keras.Model(tokens, layers.Dense(4)(layers.GlobalAveragePooling1D()(hidden)))
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile("adam", loss, jit_compile=True)

inputs = np.random.default_rng(0).integers(32, size=(16, 8))
history = model.fit(inputs, inputs[:, 0] % 4, batch_size=8, epochs=2, shuffle=False, verbose=0)
print(history.history["loss"], model.predict(inputs, verbose=0)[0].tolist())
