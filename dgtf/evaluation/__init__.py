"""Measuring and looking at a trained classifier."""
