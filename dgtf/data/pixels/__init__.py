"""From a file to the pixels that a model sees."""
