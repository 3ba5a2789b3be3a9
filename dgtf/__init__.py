"""Domain generalization for Keras 3 and TensorFlow. Only the names in `__all__` are public."""

import os

import lazy_loader

from dgtf.registration import register_with_keras

__version__ = "0.3.0"
# TensorFlow takes seconds to import, and `dgtf --help` must not wait for it: names load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Off by default on some AMD processors, at half the speed.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or else a process takes nearly all of every GPU.
register_with_keras(__all__)
