"""Exporting a classifier, and getting answers from it wherever it runs."""
