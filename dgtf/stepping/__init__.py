"""What every method stands on: the batch, the step, descent and the hypergradient."""
