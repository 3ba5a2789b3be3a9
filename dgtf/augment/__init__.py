"""Keras layers that vary images or features in training, and pass them through otherwise."""
