"""A reader for each family of image files. Each gives a `Picture`."""
