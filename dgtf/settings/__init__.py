"""Typed, frozen settings. Nothing here imports TensorFlow, so mistakes are reported at once."""
