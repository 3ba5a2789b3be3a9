"""The devices, workers and memory that a run has."""
