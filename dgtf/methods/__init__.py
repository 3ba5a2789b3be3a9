"""One `keras.Model` per method. They know tensors and Keras, and nothing of recipes or files."""
