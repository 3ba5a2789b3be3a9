"""TensorFlow Datasets, which is an extra, imported so that it stays off the network."""

import os

from dgtf.errors import InputError

os.environ.setdefault("NO_GCE_CHECK", "true")  # TFDS would ask Google Cloud's metadata server who we are.
try:
    import tensorflow_datasets as tfds
except ImportError:
    raise InputError("This needs TensorFlow Datasets: in dgtf's folder, run pip install '.[tfds]'.") from None

__all__ = ["tfds"]
