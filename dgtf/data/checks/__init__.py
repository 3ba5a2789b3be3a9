"""What would stop training, or make its scores mislead."""
